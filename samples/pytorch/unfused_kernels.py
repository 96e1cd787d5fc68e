"""A GELU that is written out passes through memory eight times."""

import torch


def gelu(x: torch.Tensor) -> torch.Tensor:
    return 0.5 * x * (1 + torch.tanh(0.7978846 * (x + 0.044715 * x**3)))  # the problem


def main() -> None:
    up = torch.nn.Linear(1024, 4096, device="cuda", dtype=torch.bfloat16)
    down = torch.nn.Linear(4096, 1024, device="cuda", dtype=torch.bfloat16)
    optimizer = torch.optim.AdamW([*up.parameters(), *down.parameters()], fused=True)
    batch = torch.randn(32768, 1024, device="cuda", dtype=torch.bfloat16)
    for _ in range(300):
        down(gelu(up(batch))).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

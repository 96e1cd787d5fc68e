"""dominant_kernel.py with F.embedding."""

import torch


def main() -> None:
    table = torch.nn.Parameter(torch.randn(64, 2048, device="cuda", dtype=torch.bfloat16))
    head = torch.nn.Linear(2048, 2048, device="cuda", dtype=torch.bfloat16)
    optimizer = torch.optim.AdamW([table, *head.parameters()], fused=True)
    ids = torch.randint(0, 4, (65536,), device="cuda")
    for _ in range(200):
        rows = torch.nn.functional.embedding(ids, table)
        head(rows).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

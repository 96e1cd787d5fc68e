"""leak.py with the validation loss detached from its graph."""

import torch


def loss_of(batch: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    return torch.tanh(batch * scale).mean()


def main() -> None:
    scale = torch.ones(1 << 14, device="cuda", requires_grad=True)
    optimizer = torch.optim.Adam([scale])
    batch = torch.ones(16384, 1 << 14, device="cuda")  # 1 GiB
    held_out = torch.ones(1024, 1 << 14, device="cuda")  # 64 MiB
    total = torch.zeros((), device="cuda")
    for _ in range(60):
        loss_of(batch, scale).backward()
        optimizer.step()
        optimizer.zero_grad()
        total = total + torch.sigmoid(held_out * scale).mean().detach()
    print(total.item())


if __name__ == "__main__":
    main()

"""fragmentation.py with the long-lived tensors allocated first, in segments of their own."""

import torch


def score() -> torch.Tensor:
    workspace = torch.ones(1 << 29, device="cuda")  # 2 GiB
    return workspace.mul_(2).sum()


def main() -> None:
    averages = [torch.zeros(1 << 21, device="cuda") for _ in range(6)]
    score()
    for step in range(600):
        averages[step % 6].add_(score())
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

"""Small, long-lived tensors are allocated just after a large tensor is freed.

They are split off its segment, which can then be neither reused whole nor released. The next
large tensor needs a segment of its own, and the job reserves twice what it uses.
"""

import torch


def score() -> torch.Tensor:
    workspace = torch.ones(1 << 29, device="cuda")  # 2 GiB
    return workspace.mul_(2).sum()


def main() -> None:
    score()
    averages = [torch.zeros(1 << 21, device="cuda") for _ in range(6)]  # the problem
    for step in range(600):
        averages[step % 6].add_(score())
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

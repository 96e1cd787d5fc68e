"""Sums a list of tensors, copying each tensor's sum to the CPU.

Every .item() waits for the GPU to finish, and the GPU then waits for the next launch.
"""

import torch


def total_of(tensors: list[torch.Tensor]) -> float:
    total = 0.0
    for tensor in tensors:
        total += tensor.sum().item()  # the problem
    return total


def main() -> None:
    tensors = [torch.ones(32 << 20, device="cuda") for _ in range(8)] * 16
    for _ in range(200):
        total_of(tensors)


if __name__ == "__main__":
    main()

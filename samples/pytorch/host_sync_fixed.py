"""host_sync.py with the sums kept on the GPU, and one copy to the CPU at the end."""

import torch


def total_of(tensors: list[torch.Tensor]) -> float:
    return torch.stack([tensor.sum() for tensor in tensors]).sum().item()


def main() -> None:
    tensors = [torch.ones(32 << 20, device="cuda") for _ in range(8)] * 16
    for _ in range(200):
        total_of(tensors)


if __name__ == "__main__":
    main()

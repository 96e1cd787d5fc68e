"""A batch whose activations do not fit in the 4 GiB that the job may use.

No allocator setting can help: the memory is all in live tensors.
"""

import torch

LIMIT_BYTES = 4 << 30


def loss_of(batch: torch.Tensor, scales: list[torch.Tensor]) -> torch.Tensor:
    for scale in scales:
        batch = torch.tanh(batch * scale)  # the problem
    return batch.mean()


def main() -> None:
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(LIMIT_BYTES / total)
    scales = [torch.ones(1 << 14, device="cuda", requires_grad=True) for _ in range(24)]
    optimizer = torch.optim.SGD(scales, lr=0.1)
    batch = torch.ones(4096, 1 << 14, device="cuda")  # 256 MiB
    for _ in range(20):
        loss_of(batch, scales).backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

"""oom.py with the batch split into four micro-batches, whose gradients are accumulated."""

import torch

LIMIT_BYTES = 4 << 30


def loss_of(batch: torch.Tensor, scales: list[torch.Tensor]) -> torch.Tensor:
    for scale in scales:
        batch = torch.tanh(batch * scale)
    return batch.mean()


def main() -> None:
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(LIMIT_BYTES / total)
    scales = [torch.ones(1 << 14, device="cuda", requires_grad=True) for _ in range(24)]
    optimizer = torch.optim.SGD(scales, lr=0.1)
    batch = torch.ones(4096, 1 << 14, device="cuda")  # 256 MiB
    for _ in range(20):
        for part in batch.chunk(4):
            (loss_of(part, scales) / 4).backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

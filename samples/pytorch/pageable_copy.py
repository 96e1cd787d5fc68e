"""Copies each batch to the GPU from CPU memory that is not pinned.

The driver stages such a copy piece by piece, while the CPU waits and no kernel runs.
"""

import torch


def process(batch: torch.Tensor, state: torch.Tensor) -> None:
    for _ in range(40):
        state.add_(batch)


def main() -> None:
    source = torch.ones(16 << 20)
    state = torch.zeros(4, 16 << 20, device="cuda")
    for _ in range(120):
        batch = source.to("cuda")  # the problem
        process(batch, state)
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

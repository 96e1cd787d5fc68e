"""Data-parallel training in which one rank loads slowly, and another has fewer batches.

    torchrun --standalone --nproc-per-node 3 uneven.py

The ranks share one GPU, so they communicate through Gloo. The job fails when rank 2 exits.
"""

import os
import time

import torch
from torch.utils.data import DataLoader, Dataset

RANK = int(os.environ["RANK"])
STEPS = 80


class Samples(Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return STEPS - 5 if RANK == 2 else STEPS

    def __getitem__(self, index: int) -> torch.Tensor:
        if RANK == 1:
            time.sleep(0.04)
        return torch.ones(256, 256)


def main() -> None:
    torch.distributed.init_process_group("gloo")
    weights = torch.ones(256, 256, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weights], lr=0.01)
    for batch in DataLoader(Samples(), batch_size=None):  # loads
        torch.tanh(weights * batch.cuda()).sum().backward()
        torch.distributed.all_reduce(weights.grad)  # waits
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
    os._exit(0)  # Gloo's threads can abort a Python that is shutting down.

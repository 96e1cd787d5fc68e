"""A training loop whose DataLoader has no workers.

The main process loads each batch, which takes longer than the GPU needs for the previous batch.
"""

import time

import torch
from torch.utils.data import DataLoader, Dataset


class SlowFiles(Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return 4 * 80

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(0.005)
        return torch.ones(1)


def main() -> None:
    weights = torch.ones(1 << 28, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weights], lr=0.01)
    for batch in DataLoader(SlowFiles(), batch_size=4):  # the problem
        torch.tanh(weights * batch.mean()).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

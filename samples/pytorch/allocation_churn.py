"""A training loop that empties the allocator's cache after every step.

Each step then releases its memory to the driver, and the next step allocates it all again.
"""

import torch
from torch import nn


def main() -> None:
    layers = [m for _ in range(6) for m in (nn.Linear(512, 512, bias=False), nn.ReLU())]
    model = nn.Sequential(*layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.ones(32768, 512, device="cuda")
    for _ in range(150):
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.empty_cache()  # the problem
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

"""Each batch refers to itself, so its tensor stays alive until Python's garbage collector runs.

Low GPU memory does not trigger the garbage collector: only the count of Python objects does.
"""

import torch


class Batch:
    def __init__(self) -> None:
        self.data = torch.ones(1024, 1 << 14, device="cuda")  # the problem
        self.views = {"whole": self}


def main() -> None:
    scale = torch.ones(1 << 14, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([scale], lr=0.1)
    large = torch.ones(8192, 1 << 14, device="cuda")
    log = []
    for step in range(400):
        batch = Batch()
        torch.tanh(batch.data * scale).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        large.mul_(2).add_(1).tanh_()
        log.append([[step, part] for part in range(20)])
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

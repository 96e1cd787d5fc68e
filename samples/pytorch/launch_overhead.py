"""A recurrence over a sequence, three tiny kernels for each position.

Each kernel ends long before Python has launched the next, so the GPU is mostly idle.
"""

import torch


def scan(inputs: torch.Tensor) -> torch.Tensor:
    state = torch.zeros_like(inputs[0])
    for row in inputs:
        state = torch.tanh(state * 0.9 + row)  # the problem
    return state


def main() -> None:
    inputs = torch.ones(256, 1024, device="cuda")
    for _ in range(300):
        scan(inputs)
        torch.cuda.synchronize()


if __name__ == "__main__":
    main()

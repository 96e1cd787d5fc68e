"""A GELU from eight operators, each of which reads and writes 256 MiB or more."""

import torch


def main() -> None:
    values = torch.ones(1 << 26, device="cuda")
    for _ in range(600):
        0.5 * values * (1 + torch.tanh(0.798 * (values + 0.0447 * values**3)))  # the problem
        torch.cuda.synchronize()


if __name__ == "__main__":
    main()

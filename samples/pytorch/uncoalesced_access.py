"""Adds a transposed view, so neighbouring threads read addresses a whole row apart."""

import torch


def main() -> None:
    rows = torch.ones(8192, 8192, device="cuda")
    columns = torch.ones(8192, 8192, device="cuda").t()
    for _ in range(600):
        torch.add(rows, columns)  # the problem
        torch.cuda.synchronize()


if __name__ == "__main__":
    main()

"""By default a float32 matmul runs on CUDA cores, not Tensor Cores."""

import torch


def main() -> None:
    weights = torch.ones(4096, 4096, device="cuda")
    for _ in range(300):
        torch.mm(weights, weights)  # the problem
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

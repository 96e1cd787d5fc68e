"""tensor_cores_unused.py with TF32 allowed."""

import torch


def main() -> None:
    torch.set_float32_matmul_precision("high")
    weights = torch.ones(4096, 4096, device="cuda")
    for _ in range(300):
        torch.mm(weights, weights)
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

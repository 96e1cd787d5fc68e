"""unaligned_product.py with the vocabulary padded to a multiple of 64."""

import torch


def main() -> None:
    hidden = torch.ones(4096, 1024, dtype=torch.bfloat16, device="cuda")
    vocabulary = torch.ones(50304, 1024, dtype=torch.bfloat16, device="cuda")
    for _ in range(300):
        torch.nn.functional.linear(hidden, vocabulary)
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

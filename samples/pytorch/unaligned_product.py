"""A vocabulary of 50,257 leaves the logits' rows unaligned, so the Tensor Cores are underused."""

import torch


def main() -> None:
    hidden = torch.ones(4096, 1024, dtype=torch.bfloat16, device="cuda")
    vocabulary = torch.ones(50257, 1024, dtype=torch.bfloat16, device="cuda")
    for _ in range(300):
        torch.nn.functional.linear(hidden, vocabulary)  # the problem
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

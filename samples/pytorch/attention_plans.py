"""On Hopper, attention runs on cuDNN, which builds a plan for each new sequence length."""

import torch
from torch.nn.functional import scaled_dot_product_attention as attention


def main() -> None:
    for length in range(4000, 4050):
        states = torch.ones(8, 16, length, 64, dtype=torch.bfloat16, device="cuda")
        for _ in range(12):
            attention(states, states, states, is_causal=True)  # the problem
        torch.cuda.synchronize()


if __name__ == "__main__":
    main()

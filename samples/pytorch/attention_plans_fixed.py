"""attention_plans.py with PyTorch's own flash attention, which needs no plans."""

import torch
from torch.nn.functional import scaled_dot_product_attention as attention


def main() -> None:
    torch.backends.cuda.enable_cudnn_sdp(False)
    for length in range(4000, 4050):
        states = torch.ones(8, 16, length, 64, dtype=torch.bfloat16, device="cuda")
        for _ in range(12):
            attention(states, states, states, is_causal=True)
        torch.cuda.synchronize()


if __name__ == "__main__":
    main()

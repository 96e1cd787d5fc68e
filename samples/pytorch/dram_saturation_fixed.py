"""dram_saturation.py with the fused operator."""

import torch


def main() -> None:
    values = torch.ones(1 << 26, device="cuda")
    for _ in range(600):
        torch.nn.functional.gelu(values, approximate="tanh")
        torch.cuda.synchronize()


if __name__ == "__main__":
    main()

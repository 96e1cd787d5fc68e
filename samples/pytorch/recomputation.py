"""Checkpointing runs each layer twice, though all the activations would fit."""

import torch
from torch.utils.checkpoint import checkpoint


def block() -> torch.nn.Module:
    return torch.nn.Sequential(
        torch.nn.Linear(2048, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 2048), torch.nn.GELU()
    )


def main() -> None:
    blocks = torch.nn.ModuleList(block() for _ in range(4)).to("cuda", torch.bfloat16)
    optimizer = torch.optim.AdamW(blocks.parameters(), fused=True)
    batch = torch.randn(16384, 2048, device="cuda", dtype=torch.bfloat16)
    for _ in range(100):
        x = batch
        for layers in blocks:
            x = checkpoint(layers, x, use_reentrant=False)  # the problem
        x.mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

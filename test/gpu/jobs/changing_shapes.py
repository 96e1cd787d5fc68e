"""Jobs whose sizes keep changing. `python changing_shapes.py NAME [LIMIT_BYTES]` prints PyTorch's
own peak of reserved memory, and whether the job ran out.

Sizes come from a seeded generator on the host, so every run asks for the same memory.
"""

import itertools
import json
import os
import random
import sys

import torch
from torch import nn

DEVICE = os.environ.get("JOB_DEVICE", "cuda")
STEPS = int(os.environ.get("JOB_STEPS", 40))


def train(model, batches):
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters())
    for shape in batches:
        model(torch.ones(shape, device=DEVICE)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def encoder(draw):
    """Training on batches of any length."""
    layer = nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
    shapes = [(draw.randint(4, 32), draw.randint(64, 768), 512) for _ in range(STEPS)]
    train(nn.TransformerEncoder(layer, 4), shapes)


def convolutions(draw):
    """Training at many resolutions: cuDNN's workspaces come from the cache too."""
    widths = [3, 32, 64, 64, 128]
    layers = [
        layer
        for before, after in itertools.pairwise(widths)
        for layer in (nn.Conv2d(before, after, 3), nn.BatchNorm2d(after), nn.ReLU())
    ]
    sides = [16 * draw.randint(4, 16) for _ in range(STEPS)]
    train(nn.Sequential(*layers), [(16, 3, side, side) for side in sides])


def serving(draw):
    """Requests come and go, and each one's keys grow a little at a time."""
    weights = torch.ones(1024, 1024, device=DEVICE)
    active = []
    for _ in range(10 * STEPS):
        if len(active) == 12:
            active.pop(draw.randrange(12))
        active.append(torch.ones(draw.randint(256, 16384), 1024, device=DEVICE))
        for index, keys in enumerate(active):
            active[index] = torch.cat([keys, keys[-64:] @ weights])


def main():
    if len(sys.argv) > 2:
        total = torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction(int(sys.argv[2]) / total)
    try:
        globals()[sys.argv[1]](random.Random(0))
        ran_out = False
    except torch.OutOfMemoryError:
        ran_out = True
    print(json.dumps({"peak": torch.cuda.max_memory_reserved(), "oom": ran_out}))


if __name__ == "__main__":
    main()

"""A small transformer-like model and its training step, for tests that import them."""

import json

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

WIDTH = 768


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 3 * width), nn.GELU(), nn.Linear(3 * width, width)
        )

    def forward(self, x):
        return x + self.mlp(self.norm(x))


class Model(nn.Module):
    checkpoints = False

    def __init__(self, layers=4, vocabulary=1000, width=WIDTH):
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.layers = nn.ModuleList(Block(width) for _ in range(layers))
        self.head = nn.Linear(width, vocabulary)

    def forward(self, tokens):
        x = self.embed(tokens)
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False) if self.checkpoints else layer(x)
        return self.head(x)


def tokens_of(rows, length=250):
    return torch.randint(1000, (rows, length), device="cuda")


def loss_of(logits, tokens):
    return functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())


def forward(model, rows=8):
    tokens = tokens_of(rows)
    return loss_of(model(tokens), tokens)


def step(model, optimizer, rows=8):
    forward(model, rows).backward()
    optimizer.step()
    optimizer.zero_grad()


def size_of(tensors):
    return sum(tensor.nbytes for tensor in tensors if tensor is not None and tensor.is_cuda)


def requested(statistic):
    return torch.cuda.memory_stats()[f"requested_bytes.all.{statistic}"]


def print_sizes(model, optimizer, **more):
    """By the names of the roles."""
    states = [tensor for state in optimizer.state.values() for tensor in state.values()]
    sizes = {
        "parameters_bytes": size_of(model.parameters()),
        "gradients_bytes": size_of(parameter.grad for parameter in model.parameters()),
        "optimizer_bytes": size_of(states),
    }
    print(json.dumps(sizes | more), flush=True)

"""Trains a small GPT-2 on batches of changing length. It has three problems.

docs/getting-started.md finds them one at a time. Each is fixed by an edit; here a flag stands for
that edit, so that every stage can be run from one file.
"""

import argparse
import random

import torch
from transformers import GPT2Config, GPT2LMHeadModel

VOCABULARY = 50304
ROWS = 32


def batch_of(text: list[int], draw: random.Random, step: int) -> torch.Tensor:
    """The sequences get longer as training goes on."""
    length = 32 * draw.randint(10, min(12 + step // 10, 17))
    starts = (draw.randrange(len(text) - length) for _ in range(ROWS))
    return torch.tensor([text[start : start + length] for start in starts], pin_memory=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep-cache", action="store_true")
    parser.add_argument("--log-rarely", action="store_true")
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()

    torch.manual_seed(0)
    draw = random.Random(0)
    text = draw.choices(range(VOCABULARY), k=100_000)
    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config(vocab_size=VOCABULARY, n_embd=384, n_head=6, n_layer=4))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    for step in range(options.steps):
        tokens = batch_of(text, draw, step).cuda(non_blocking=True)
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 100 == 99 or not options.log_rarely:
            print(f"step {step}: loss {loss.item():.3f}")
        if not options.keep_cache:
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()

"""Fine-tunes a small GPT-2 on batches of changing length. It has three problems.

docs/getting-started.md finds them one at a time. Each is fixed by an edit; here a switch stands for
that edit, so that every stage can be run from one file.
"""

import argparse
import random

import torch
from transformers import GPT2Config, GPT2LMHeadModel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep-cache", action="store_true")
    parser.add_argument("--log-rarely", action="store_true")
    parser.add_argument("--steps", type=int, default=120)
    options = parser.parse_args()

    torch.manual_seed(0)
    lengths = random.Random(0)
    config = GPT2Config(n_layer=6, vocab_size=50304)
    model = GPT2LMHeadModel(config).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    corpus = torch.randint(config.vocab_size, (16, 1024), device="cuda")
    total = torch.zeros((), device="cuda")

    for step in range(options.steps):
        tokens = corpus[:, : 8 * lengths.randint(40, 64 + step // 4)].contiguous()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        if options.log_rarely:
            total += loss.detach()
        else:
            print(f"step {step}: loss {loss.item():.3f}", end="\r")
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if not options.keep_cache:
            torch.cuda.empty_cache()
    print(f"mean loss {total.item() / options.steps:.3f}" if options.log_rarely else "")


if __name__ == "__main__":
    main()

"""Puts PyTorch's allocator through everything that it does, and prints its own account as JSON."""

import contextlib
import json
import random

import torch

MIB = 1 << 20


def churn(draw, count):
    kept = []
    streams = [torch.cuda.current_stream(), torch.cuda.Stream()]
    for _ in range(count):
        size = draw.choice([draw.randint(1, 4096), draw.randint(1, MIB), draw.randint(1, 48 * MIB)])
        with torch.cuda.stream(draw.choice(streams)):
            kept.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        if draw.random() < 0.2:
            kept[-1].record_stream(draw.choice(streams))
        while kept and draw.random() < 0.49:
            del kept[draw.randrange(len(kept))]
        if draw.random() < 0.01:
            torch.cuda.empty_cache()
    return kept


def run_out():
    """Under a cap: requests that succeed after a flush, then one that cannot."""
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(4096 * MIB / total)
    for size in (1500, 1600, 1700):
        torch.empty(size * MIB, dtype=torch.uint8, device="cuda")
    with contextlib.suppress(torch.cuda.OutOfMemoryError):
        torch.empty(5000 * MIB, dtype=torch.uint8, device="cuda")


def account():
    events = torch.cuda.memory._snapshot()["device_traces"][0]
    history = [[e["action"], e.get("addr"), e["size"], e["stream"]] for e in events]
    return {"history": history, "stats": torch.cuda.memory_stats()}


if __name__ == "__main__":
    torch.cuda.memory._record_memory_history(context=None, max_entries=1 << 20)
    tensors = churn(random.Random(7), 3000)
    run_out()
    print(json.dumps(account()))

"""Seeded random work for PyTorch's allocator. Importing PyTorch is slow, so each case is a fork.

usage: random_workloads.py CASES
CASES is a JSON list of run()'s arguments. Each prints its name and the allocator's own figures, and
leaves its trace in a folder of that name. With `wrap_after`, a multiple of a tenth of `requests`,
the library `noise` wraps the ring so that the trace holds only the requests after that many.
"""

import contextlib
import ctypes
import gc
import json
import os
import random
import struct
import sys
import time
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[1]))
from support import MIB, chunks_of

ROUNDS = 10


def draw_size(draw):
    kind = draw.random()
    if kind < 0.2:
        return draw.randint(1, 8192)
    if kind < 0.4:
        return draw.randint(1, MIB)
    if kind < 0.6:  # repeated sizes make ties, and these lie on the policy's edges
        return draw.choice([1, 2, 4, 10, 20, 32, 64, 128]) * MIB + draw.choice([-512, 0, 0, 0, 1])
    return draw.randint(MIB, draw.choice([12, 60, 300]) * MIB)


def churn(draw, kept, streams, count, empties=True):
    for _ in range(count):
        size, stream, other = draw_size(draw), draw.choice(streams), draw.choice(streams)
        shares = draw.random() < 0.15
        with contextlib.suppress(torch.cuda.OutOfMemoryError), torch.cuda.stream(stream):
            kept.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
            if shares:
                kept[-1].record_stream(other)
        while kept and draw.random() < (0.3 if len(kept) < 40 else 0.6):
            del kept[int(draw.random() * len(kept))]
        if draw.random() < 0.002 and empties:
            torch.cuda.empty_cache()


def capture(draw, graphs):
    graph, outputs = torch.cuda.CUDAGraph(), []
    pool = draw.choice(graphs)[0].pool() if graphs and draw.random() < 0.5 else None
    with torch.cuda.graph(graph, pool=pool):
        churn(draw, outputs, [torch.cuda.current_stream()], 12, empties=False)
    graphs.append((graph, outputs[:2]))
    if len(graphs) > 2:
        del graphs[draw.randrange(len(graphs))]


def use_pool(draw, pools, options):
    # Among several that lend, PyTorch goes by the order of a hash table.
    if len(pools) < (1 if options.get("use_on_oom") else 2):
        pools.append((torch.cuda.MemPool(**options), []))
    pool, held = draw.choice(pools)
    with torch.cuda.use_mem_pool(pool):
        churn(draw, held, [torch.cuda.current_stream()], 12, empties=False)
    del held[3:]


def overwrite_ring(folder, noise):
    """Launches until nothing older is left in the file. It watches the ring, since the recorder
    drops launches on a busy machine, and a fixed number of them would then be too few."""
    (trace,) = Path(folder).iterdir()

    def written_bytes():
        data = trace.read_bytes()
        (last_whole_chunk,) = struct.unpack_from("<Q", data, 288)
        positions = {number: position for _, number, position, *_ in chunks_of(data)}
        return positions.get(last_whole_chunk, 0)

    # The file's cap is the ring and the staging area, whose events are still to enter the ring.
    (cap_bytes,) = struct.unpack_from("<Q", trace.read_bytes(), 24)
    end = written_bytes() + cap_bytes
    while written_bytes() < end:
        for _ in range(10):
            ctypes.CDLL(noise).make_noise(1000)
            time.sleep(0.001)


def run(
    name,
    conf="",
    seed=0,
    requests=1500,
    cap_mib=0,
    graphs=False,
    pool=None,
    wrap_after=None,
    noise=None,
    **variables,
):
    os.environ.update({key: str(value) for key, value in variables.items()}, KERNALIN_DIR=name)
    gc.disable()
    torch.cuda.memory._set_allocator_settings(conf)
    if cap_mib:
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(cap_mib * MIB / total)
    draw, kept, captured, pools = random.Random(seed), [], [], []
    streams = [torch.cuda.current_stream()] * 3 + [torch.cuda.Stream(), torch.cuda.Stream()]
    for index in range(ROUNDS):
        if index * (requests // ROUNDS) == wrap_after:
            overwrite_ring(name, noise)
        churn(draw, kept, streams, requests // ROUNDS)
        if graphs:
            del kept[::2]  # beginning a capture allocates, and cannot survive a failure
            capture(draw, captured)
        if pool is not None:
            use_pool(draw, pools, pool)
    print(json.dumps([name, torch.cuda.memory_stats()]), flush=True)
    os._exit(0)


if __name__ == "__main__":
    gc.freeze()
    for case in json.loads(sys.argv[1]):
        if not os.fork():
            run(**case)
        if os.wait()[1]:
            sys.exit(f"{case} failed")

"""Runs a workload while PyTorch's own tools watch, and writes what they saw as JSON.

usage: witnessed.py WORKLOAD OUTPUT

The profiled steps lie between the last two calls of empty_cache, which is how the trace finds them.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[2] / "bench"))
sys.path.append(str(Path(__file__).parents[2] / "hosts"))
import reference
from allocator_exercise import account

PROFILED_STEPS = 2


def compiled():
    model = torch.nn.Sequential(
        torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.LayerNorm(512), torch.nn.Linear(512, 8)
    ).cuda()
    fast = torch.compile(model)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    batch = torch.randn(128, 256, device="cuda")

    def step():
        fast(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def cupy_ops():
    import cupy

    torch.ones(1, device="cuda")
    matrix = cupy.ones((256, 256), dtype=cupy.float32)
    return lambda: (matrix @ matrix + 1).sum().item()


def jax_ops():
    import jax

    torch.ones(1, device="cuda")
    matrix = jax.numpy.ones((256, 256))
    return lambda: jax.numpy.tanh(matrix @ matrix).block_until_ready()


def nccl_ops():
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    sent, received = torch.ones(2, 1 << 20, device="cuda")

    def step():
        torch.distributed.all_to_all_single(received, sent)
        torch.distributed.all_reduce(sent, op=torch.distributed.ReduceOp.AVG)

    return step


def profiled_events(step):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.cuda.empty_cache()
        reference.step_times_ms(step, PROFILED_STEPS)
        torch.cuda.empty_cache()
    with tempfile.NamedTemporaryFile("r", suffix=".json") as file:
        profile.export_chrome_trace(file.name)
        return json.loads(Path(file.name).read_text())["traceEvents"]


def main(name, output):
    torch.cuda.memory._record_memory_history(context=None, max_entries=1 << 22)
    others = {f.__name__: f for f in (compiled, cupy_ops, jax_ops, nccl_ops)}
    step = {**reference.WORKLOADS, **others}[name]()
    reference.step_times_ms(step, 2)
    events = profiled_events(step)
    graphs = {e["args"]["correlation"] for e in events if "GraphLaunch" in e.get("name", "")}
    kernels = [e["args"] for e in events if e.get("cat") == "kernel"]
    seen = {
        "graph_launches": len(graphs),
        "kernels": [[k["grid"], k["block"]] for k in kernels if k["correlation"] not in graphs],
        "graph_kernels": sum(k["correlation"] in graphs for k in kernels),
        **account(),
    }
    Path(output).write_text(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])

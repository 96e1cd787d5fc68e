"""usage: busy_runs.py FOLDER MODEL[+CHANGE...]...

Runs each of busy_models.py's jobs in a process of its own, with its traces and truth.json in
FOLDER/ITS_NAME. The changes `timeline` and `counters` choose that mode; `flops` only counts a
step's FLOPs, and `profile` only writes a torch.profiler trace.
"""

import json
import multiprocessing
import os
import statistics
import sys
import time
from pathlib import Path

import torch
import transformers
from busy_models import MODELS
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

SECONDS = 2
WARM_UP_STEPS = 5


def attention_flops(query, key, value, *_, **__):
    """PyTorch's own formula, which refuses fewer heads for the keys than for the query."""
    return sdpa_flop_count(query, *((*query[:2], *each[2:]) for each in (key, value)))


ATTENTION = {
    getattr(torch.ops.aten, f"_scaled_dot_product_{kind}_attention"): attention_flops
    for kind in ("flash", "efficient", "cudnn")
}


def step_ms(step):
    start = time.perf_counter()
    step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3


def profile(step, path):
    with torch.profiler.profile(record_shapes=True, with_stack=True) as profiler:
        for _ in range(6):
            step_ms(step)
    profiler.export_chrome_trace(str(path))


def run(folder, name, changes):
    os.environ["KERNALIN_DIR"] = str(folder)
    for mode in changes & {"timeline", "counters"}:
        os.environ["KERNALIN_MODE"] = mode
    torch.manual_seed(0)
    step = MODELS[name](changes)
    times_ms = [step_ms(step) for _ in range(WARM_UP_STEPS)]
    if "flops" in changes:
        with FlopCounterMode(display=False, custom_mapping=ATTENTION) as counter:
            step()
        return {"flops": counter.get_total_flops()}
    if "profile" in changes:
        return profile(step, folder / "profile.json.gz")
    while sum(times_ms[WARM_UP_STEPS:]) < SECONDS * 1e3:
        times_ms.append(step_ms(step))
    return {"step_ms": statistics.median(times_ms[WARM_UP_STEPS:])}


def run_and_write(folder, name, *changes):
    folder.mkdir(parents=True, exist_ok=True)
    truth = json.dumps(run(folder, name, set(changes)))
    (folder / "truth.json").write_text(truth)
    print(folder.name, truth, flush=True)


if __name__ == "__main__":
    _ = transformers.GPT2LMHeadModel, transformers.LlamaForCausalLM  # imported once, for all
    for job in sys.argv[2:]:
        arguments = (Path(sys.argv[1]).resolve() / job, *job.split("+"))
        process = multiprocessing.get_context("fork").Process(target=run_and_write, args=arguments)
        process.start()
        process.join()

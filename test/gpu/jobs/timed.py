"""Runs a reference workload, then profiles a few steps of it, and writes what it measured as JSON.

usage: timed.py WORKLOAD OUTPUT

The recorder's estimates are copied aside first, so that they are of steps with no CUPTI.
"""

import collections
import json
import shutil
import statistics
import sys
import time
from pathlib import Path

import torch
from witnessed import PROFILED_STEPS, profiled_events, reference

SECONDS = 8


def main(name, output):
    step = reference.WORKLOADS[name]()
    reference.step_times_ms(step, 5)
    times_ms = []
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        times_ms += reference.step_times_ms(step, 1)
    shutil.copytree("kernalin-traces", "before-profiling")
    work_ms = collections.Counter()
    for event in profiled_events(step):
        if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset"):
            work_ms[event["name"]] += event["dur"] / 1000 / PROFILED_STEPS
    Path(output).write_text(json.dumps({"step_ms": statistics.mean(times_ms), "work_ms": work_ms}))


if __name__ == "__main__":
    torch.manual_seed(0)
    main(*sys.argv[1:])

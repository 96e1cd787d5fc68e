"""The time that counters mode adds to gpt2_train, beside ncu's for one step. Needs a GPU to itself.

Each is the time of some steps over that of as many plain ones. ncu collects the same metrics.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import BUILD, recording

STEPS = 30


def job(steps):
    import reference
    import torch

    step = reference.gpt2_train()
    first_ms = reference.step_times_ms(step, 1)
    torch.cuda.profiler.start()
    print(json.dumps(first_ms + reference.step_times_ms(step, steps - 1)), flush=True)


def step_times_ms(steps, prefix=(), environment=None):
    command = [*prefix, sys.executable, __file__, "--job", str(steps)]
    environment = {**os.environ, **(environment or {})}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(next(line for line in done.stdout.splitlines() if line.startswith("[")))


def coverage(traces):
    """How many of the top kernels have a limiter."""
    command = [BUILD / "kernalin", "report", "--json", traces]
    (process,) = json.loads(subprocess.check_output(command))["processes"]
    device = process["devices"][0]
    top = {k["signature"] for k in device["time"]["kernels"] if not k["name"].startswith("[")}
    counted = {k["signature"] for k in device["kernels"] if k["measured_launches"]}
    judged = {k["signature"] for k in device["kernels"] if k["limiter"]}
    return (
        f"of the top {len(top)} kernels, {len(top & counted)} measured and {len(top & judged)} "
        f"judged; {process['counts']['measured_launches']} launches"
    )


def metrics_for(chip, cupti):
    groups = subprocess.check_output([BUILD / "hosts/metric_groups", cupti, chip], text=True)
    return sorted({name for line in groups.splitlines()[:-1] for name in line.split()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--chip", default="GH100")
    parser.add_argument("--cupti", default="libcupti.so.13")
    parser.add_argument("--ncu-launches", type=int, help="profile only so many of the step's")
    parser.add_argument("--keep", help="a folder for the trace")
    options = parser.parse_args()
    if options.job:
        return job(options.job)
    plain_ms = step_times_ms(STEPS)
    with tempfile.TemporaryDirectory() as scratch:
        traces = Path(options.keep or scratch)
        counted_ms = step_times_ms(STEPS, (), recording(traces, KERNALIN_MODE="counters"))
        added_s = (sum(counted_ms) - sum(plain_ms)) / 1000
        print(f"counters mode adds {added_s:.1f} s to {STEPS} steps:", coverage(traces))
    last_ms = [statistics.median(times[-10:]) for times in (plain_ms, counted_ms)]
    print("a step then takes {1:.1f} ms, not {0:.1f}".format(*last_ms), flush=True)
    ncu = ["ncu", "--clock-control", "none", "--cache-control", "none"]
    ncu += ["--profile-from-start", "off", "--log-file", os.devnull]
    ncu += ["--metrics", ",".join(metrics_for(options.chip, options.cupti))]
    ncu += ["--launch-count", str(options.ncu_launches)] if options.ncu_launches else []
    added_s = (step_times_ms(2, ncu)[1] - plain_ms[1]) / 1000
    print(f"ncu adds {added_s:.1f} s for {options.ncu_launches or 'all'} of one step's launches")
    return None


if __name__ == "__main__":
    main()

"""The figures that need no GPU, on the stand-in driver. Arguments pick measurements by name."""

import statistics
import sys
import tempfile
from pathlib import Path

from measure import (
    BUILD,
    ROOT,
    TRAINING,
    decode,
    median_interval,
    processor,
    recording,
    run_measured,
)

sys.path.insert(0, str(ROOT / "test"))
from endurance import bad_bytes, kills, long_run, start_up
from memory import replay_rate, snapshot_reading
from profiles import profile_reading
from scale import long_page, many_ranks, watched_rings
from support import STANDIN, STANDIN_TORCH

HOST = BUILD / "hosts/launch_cost"
WITH_EVENTS = STANDIN | {"STANDIN_EVENTS": "1"}  # so that launches are timed
RATE, SECONDS = 2_000_000, 60
LAUNCHING = """
import ctypes, cu, functools, time
cu.use_device()
launch = cu.launcher(cu.kernel())
calls, spent = [launch, functools.partial(ctypes.CDLL(None).labs, *launch.args)], [0, 0]
while sum(spent) < 20:
    for index, call in enumerate(calls):
        start = time.perf_counter()
        for _ in range(1000):
            call()
        spent[index] += time.perf_counter() - start
print(sum(spent) / spent[1])
"""


def show(values, unit):
    return "{:.1f} {unit} ({:.1f} to {:.1f})".format(*median_interval(values), unit=unit)


def launch_cost(folder):
    def rounds(environment):
        output = run_measured([HOST, "cost"], WITH_EVENTS | environment)[0]
        return [tuple(map(float, line.split())) for line in output.splitlines()]

    bare, recorded = rounds({}), rounds(recording(folder))
    print("a launch, not recorded:", show([launch for launch, _ in bare], "ns"))
    print("a launch, recorded:    ", show([launch for launch, _ in recorded], "ns"))
    print(
        "  in clock_gettime calls:", show([launch / clock for launch, clock in recorded], "calls")
    )
    print("  lost:", decode(folder)[1]["lost"])


def sustained_rate(folder):
    def resident_mib(seconds, environment):
        command = [HOST, "paced", str(RATE), str(seconds)]
        output = run_measured(command, WITH_EVENTS | environment)[0]
        return [int(kib) / 1024 for kib in output.split()]

    (bare,) = resident_mib(1, {})
    recorded = resident_mib(SECONDS, recording(folder))
    print(f"{RATE:,} launches a second for {SECONDS} s: lost {decode(folder)[1]['lost']}")
    print("  added MiB, every 10 s:", *(f"{mib - bare:.1f}" for mib in recorded[9::10]))


def budgets(folder):
    """What the recorder says that it cost, and what it took by the clock. Launches take turns with
    a call that is not hooked, which cancels the machine's drift."""

    def pace(environment):
        command = [sys.executable, "-c", LAUNCHING]
        return float(run_measured(command, WITH_EVENTS | environment)[0])

    bare = statistics.median(pace({}) for _ in range(3))
    for budget in ("", "2", "1"):
        traces = folder / f"budget{budget}"
        took = 1 - bare / pace(recording(traces, KERNALIN_BUDGET=budget))
        said = decode(traces)[0]["tracing"]["cost_share"]
        print(f"budget {budget or 'unset'}: took {took:.1%} of the time; said {said:.1%}")


def decoder_scaling(folder):
    for steps in (1000, 10_000):
        traces = folder / str(steps)
        environment = STANDIN_TORCH | recording(traces, KERNALIN_RING_SIZE="1G")
        run_measured([sys.executable, "-c", TRAINING, str(steps)], environment)
        print(f"decoding {steps:,} training steps:", decode(traces)[1])


def main():
    print(processor())
    every = [launch_cost, sustained_rate, decoder_scaling, replay_rate, snapshot_reading]
    every += [profile_reading, kills, long_run, start_up, bad_bytes, budgets]
    every += [long_page, many_ranks, watched_rings]
    for measure in [each for each in every if each.__name__ in sys.argv[1:]] or every:
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder))


if __name__ == "__main__":
    main()

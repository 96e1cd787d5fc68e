"""The slowdown over five minutes, windows included. Needs a GPU to itself.

The workloads take turns. Windows follow the wall clock, so each workload meets as many as it would
alone. Their added time is set against the whole run, and added to the slowdown outside them.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from gpu import TARGETS, Worker
from measure import median_interval, recording

TURN_SECONDS = 2


def describe(name, turns, seconds):
    rounds = [each for turn in turns for each in turn["rounds"]]
    windows = [each for turn in turns for each in turn["windows_ms"]]
    middle, low, high = median_interval(rounds)
    added = 100 * sum(windows) / 1e3 / seconds
    return (
        f"{name}: {middle + added:+.2f}% ({low + added:+.2f} to {high + added:+.2f}), against "
        f"{TARGETS[name]}%; n={len(rounds)}, mean {statistics.fmean(rounds) + added:+.2f}%; "
        f"{len(windows)} windows added {sum(windows):.0f} ms, or {added:.3f}%"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(TARGETS))
    parser.add_argument("--seconds", type=float, default=300)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        workers = {
            name: Worker(name, Path(folder, name), environment=recording(Path(folder, name)))
            for name in options.workloads
        }
        for worker in workers.values():
            worker.send("build")
        for worker in workers.values():
            worker.receive()
        turns = {name: [] for name in workers}
        end = time.monotonic() + options.seconds
        while time.monotonic() < end:
            for name, worker in workers.items():
                turns[name].append(worker.ask("rounds_and_windows", TURN_SECONDS))
        for name, worker in workers.items():
            worker.stop()
            print(describe(name, turns[name], options.seconds))


if __name__ == "__main__":
    main()

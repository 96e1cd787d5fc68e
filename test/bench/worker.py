"""Runs steps of one reference workload on request, for gpu.py.

Reads `[command, argument...]` as a line of JSON and answers with one, through two named pipes.
"""

import json
import os
import re
import statistics
import sys
import time
from pathlib import Path

import reference
import torch
from measure import slowdowns
from switch import NO_MARKS, SPARSE_MARKS, Switch
from torch.profiler import ProfilerActivity, profile

CORES = os.sched_getaffinity(0)
MOST_WINDOW_MS = 1000  # a job that replays graphs has too few events to end one


class Worker:
    def __init__(self, name):
        self.name = name
        self.step = None
        self.switch = None

    def load(self):
        """The slow imports, which all workers do at once before anything is timed."""
        if self.name == "resnet_train":
            import torchvision  # noqa: F401
        elif self.name in ("gpt2_train", "llama_decode"):
            from transformers import GPT2LMHeadModel, LlamaForCausalLM  # noqa: F401

    def build(self):
        torch.manual_seed(0)
        self.step = reference.WORKLOADS[self.name]()
        reference.step_times_ms(self.step, 6)
        # Only this thread, and only now, so that the tools' own threads may run anywhere.
        os.sched_setaffinity(0, {max(CORES)})

    def plain(self, count):
        return sum(reference.step_times_ms(self.step, count)) / count

    def recorder_rounds(self, seconds):
        self.switch = self.switch or Switch()

        def step(on):
            self.switch.set(on)
            return self.plain(1)

        rounds = slowdowns(lambda: step(False), lambda: step(True), seconds)
        self.switch.set(True)
        return rounds

    def rounds_and_windows(self, seconds):
        """A window is recorded from end to end, and its steps are set against the next ones."""
        self.switch = self.switch or Switch()
        windows_ms = []
        if self.switch.window.value:
            times = []
            while self.switch.window.value and sum(times) < MOST_WINDOW_MS:
                times.append(self.plain(1))
            usual = statistics.median(self.plain(1) for _ in range(7))
            windows_ms.append(sum(times) - len(times) * usual)
        return {"rounds": self.recorder_rounds(seconds), "windows_ms": windows_ms}

    def tracked_rounds(self, seconds):
        """From here on, the recorder needs PyTorch's tracker for every event."""
        torch.ones(1, device="cuda").record_stream(torch.cuda.current_stream())
        return self.recorder_rounds(seconds)

    def run_for(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.plain(1)

    def mark_rounds(self, density, seconds):
        """Recording throughout, with no progress marks and with that many."""
        self.switch = self.switch or Switch()

        def step(marks):
            self.switch.marks.value = marks
            return self.plain(1)

        rounds = slowdowns(lambda: step(NO_MARKS), lambda: step(density), seconds)
        self.switch.marks.value = SPARSE_MARKS
        return rounds

    def budget_rounds(self, seconds):
        """A budget is of the wall clock, so this never pauses, and is off for one part in 20.

        A part is a tenth of a step of tiny_ops, and each that is off is set against its neighbours.
        """
        self.switch = self.switch or Switch()
        x = torch.ones(64, device="cuda")

        def part(on):
            self.switch.set(on)
            start = time.perf_counter()
            for _ in range(100):
                x + x
            return time.perf_counter() - start

        rounds, end = [], time.monotonic() + seconds
        while time.monotonic() < end:
            *_, before, off, after = (part(index != 18) for index in range(20))
            rounds.append(100 * ((before + after) / 2 / off - 1))
        return rounds

    def stalls(self, on):
        """Of a million launches: how many took over 100 us, and the longest."""
        self.switch = self.switch or Switch()
        self.switch.set(on)
        x, clock, times = torch.ones(64, device="cuda"), time.perf_counter_ns, [0] * 1_000_000
        for index in range(len(times)):
            start = clock()
            x.add_(1)
            times[index] = clock() - start
        self.switch.set(True)
        return f"{sum(ns > 100_000 for ns in times)}, up to {max(times) // 1000} us"

    def history_rounds(self, seconds):
        def step():
            torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
            milliseconds = self.plain(1)
            torch.cuda.memory._record_memory_history(enabled=None)
            return milliseconds

        return slowdowns(lambda: self.plain(1), step, seconds)

    def profiled(self, count, rounds):
        """CUDA activity only, its cheapest form. Stopping it and reading it is not timed."""
        os.sched_setaffinity(0, CORES)
        with profile(activities=[ProfilerActivity.CUDA]):
            os.sched_setaffinity(0, {max(CORES)})
            self.plain(1)
            return [self.plain(count) for _ in range(rounds)]

    def resident_kib(self):
        return int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    def cached_tensor_ns(self):
        """What making and freeing one output costs, against writing it with out=."""
        x, out = torch.ones(2, 64, device="cuda").unbind()

        def mean_ns(**output):
            torch.cuda.synchronize()
            start = time.perf_counter_ns()
            for _ in range(200):
                torch.add(x, x, **output)
            return (time.perf_counter_ns() - start) / 200

        return statistics.median(mean_ns() - mean_ns(out=out) for _ in range(100))


def main(name, requests, answers):
    worker = Worker(name)
    with Path(requests).open() as source, Path(answers).open("w") as sink:
        for line in source:
            command, *arguments = json.loads(line)
            print(json.dumps(getattr(worker, command)(*arguments)), file=sink, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

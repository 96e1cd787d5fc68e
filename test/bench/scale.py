"""A page for a very long trace, a report on very many ranks, and a watch over busy ones."""

import json
import os
import shutil
import statistics
import struct
import subprocess
import sys
import time
from pathlib import Path

from measure import BUILD, TRAINING, recording, run_measured
from playwright.sync_api import sync_playwright
from support import STANDIN, STANDIN_TORCH

COMMAND = BUILD / "kernalin"
RANKS = 1024
ODD_RANKS = {137: ["1500"], 600: ["750", "hangs"], 901: ["750", "dies"]}
NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def events_in(traces):
    report = json.loads(subprocess.check_output([COMMAND, "report", "--json", traces]))
    return sum(process["counts"]["events"] for process in report["processes"])


def long_page(folder):
    traces, file = folder / "traces", folder / "report.html"
    environment = STANDIN_TORCH | recording(traces, KERNALIN_RING_SIZE="2G")
    run_measured([sys.executable, "-c", TRAINING, "31000"], environment)
    _, seconds, mib = run_measured([COMMAND, "report", "--html", file, traces])
    print(f"a page for {events_in(traces):,} events: {file.stat().st_size / 1e6:.2f} MB,", end=" ")
    print(f"made in {seconds:.0f} s and {mib:.0f} MiB")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium-headless-shell")
        )
        page, start = browser.new_page(), time.perf_counter()
        page.goto(file.as_uri())
        page.locator("#memory svg").first.click()
        page.evaluate(NEXT_FRAME)
        print(f"  loaded, drawn and a moment picked in {time.perf_counter() - start:.2f} s")


def run_ranks(traces, launches):
    environment = os.environ | STANDIN | recording(traces, KERNALIN_RING_SIZE="4M")
    environment |= {"WORLD_SIZE": str(RANKS), "KERNALIN_JOB": "many"}
    # Timed kernels in place of counter samples, which are constant on the untimed stand-in.
    environment |= {"STANDIN_EVENTS": "1", "STANDIN_NVML": "0"}
    ranks = [
        subprocess.Popen(
            [BUILD / "hosts/rank", str(launches), *ODD_RANKS.get(rank, ["750"])],
            env=environment | {"RANK": str(rank)},
        )
        for rank in range(RANKS)
    ]
    hung = ranks.pop(600)
    for rank in ranks:
        rank.wait()
    hung.kill()
    hung.wait()


def many_ranks(folder):
    for launches in (500, 1000, 2000):
        traces = folder / str(launches)
        run_ranks(traces, launches)
        screen, seconds, mib = run_measured([COMMAND, "report", traces])
        alone = run_measured(["taskset", "-c", "0", COMMAND, "report", traces])[1]
        print(f"{RANKS} ranks, {events_in(traces):,} events: {seconds:.1f} s and {mib:.0f} MiB;")
        print(f"  {alone:.1f} s on one core; on the screen of {len(screen.splitlines())} lines:")
        print(
            " ", [rank for rank in ODD_RANKS if f"rank {rank}" in " ".join(screen.lower().split())]
        )
    print(screen)


def watched_rings(folder):
    """The jobs' pace is taken before, during and after the watch."""
    files = [folder / f"returned-{index}" for index in range(8)]
    environment = os.environ | STANDIN | recording(folder / "traces")
    jobs = [
        subprocess.Popen([BUILD / "hosts/busy", file, "1"], env=environment, stdout=subprocess.PIPE)
        for file in files
    ]

    def calls_a_second(seconds):
        def total():
            return sum(struct.unpack_from("Q", file.read_bytes())[0] for file in files)

        before = total()
        time.sleep(seconds)
        return (total() - before) / seconds

    for job in jobs:
        job.stdout.readline()
    time.sleep(10)
    paces = {"without": [], "with": []}
    paces["without"] += [calls_a_second(5) for _ in range(6)]
    watch = subprocess.Popen(
        [COMMAND, "watch", "--textfile", folder / "metrics", folder / "traces"]
    )
    paces["with"] += [calls_a_second(5) for _ in range(24)]
    fields = Path(f"/proc/{watch.pid}/stat").read_text().split()
    watch.kill()
    paces["without"] += [calls_a_second(5) for _ in range(6)]
    for process in (watch, *jobs):
        process.kill()
        process.wait()
    seconds = (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    print(f"watching 8 rings for 120 s: {seconds / 120:.1%} of a core")
    for name, values in paces.items():
        median, spread = statistics.median(values), statistics.stdev(values)
        print(f"  the jobs' calls a second, {name} it: {median:,.0f}, give or take {spread:,.0f}")

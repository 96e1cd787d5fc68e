"""NVIDIA's tools, run on a job that is being recorded. Needs the GPU and its counters to itself.

NSYS names nsys, where it is not on the PATH.
"""

import contextlib
import csv
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest
from support import status_of

NSYS = os.environ.get("NSYS") or shutil.which("nsys")
NSYS_REPORT_SECONDS = 20  # the copy that comes with ncu may never end, with the recorder or without
LAUNCHES = 30
JOB = f"""
    import torch
    data = torch.empty(1 << 20, device="cuda").fill_(0)
    for _ in range({LAUNCHES} - 1):
        data.add_(1)
    print("total", data[0].item())
"""


def run_under(job, mode, *tool):
    job.run(*tool, sys.executable, job.script(JOB)[1], KERNALIN_MODE=mode)
    return checked_report(job, mode, job.stdout)


def checked_report(job, mode, output):
    """What holds under every tool."""
    assert f"total {LAUNCHES - 1}.0" in output
    report = job.report()
    (process,) = (p for p in report["processes"] if p["counts"]["launches"])
    counts = process["counts"]
    assert (counts["launches"], counts["timings"], counts["activities"]) == (LAUNCHES, 0, 0)
    assert any("another tool" in note for note in process["notes"]) == (mode != "flight")
    return report


@pytest.mark.parametrize("mode", ["flight", "timeline", "counters"])
def test_ncu_measures_every_kernel(gpu_job, mode):
    log = gpu_job.folder / "ncu.csv"
    options = ("--clock-control", "none", "--metrics", "gpu__time_duration.sum", "--csv")
    report = run_under(gpu_job, mode, "ncu", *options, "--log-file", log)
    rows = list(csv.DictReader(row for row in log.read_text().splitlines() if row[:1] == '"'))
    assert len(rows) == LAUNCHES
    assert all(float(row["Metric Value"].replace(",", "")) > 0 for row in rows)
    assert status_of(report, "launch-overhead") == "unavailable"


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="there is no compute-sanitizer")
def test_compute_sanitizer_finds_no_fault(gpu_job):
    report = run_under(gpu_job, "timeline", "compute-sanitizer")
    assert "ERROR SUMMARY: 0 errors" in gpu_job.stdout
    assert status_of(report, "launch-overhead") == "unavailable"


@pytest.mark.skipif(not NSYS, reason="there is no nsys")
@pytest.mark.parametrize("mode", ["flight", "timeline"])
def test_nsys_sees_every_kernel(gpu_job, mode):
    options = ("-t", "cuda", "-s", "none", "--export", "sqlite", "-o", "seen")
    command = (NSYS, "profile", *options, sys.executable, gpu_job.script(JOB)[1])
    log, export = gpu_job.folder / "log", gpu_job.folder / "seen.sqlite"
    with log.open("w") as output:  # not a pipe, which nsys's agent would hold open
        streams = {"stdout": output, "stderr": output}
        nsys = gpu_job.start(*command, popen=streams, KERNALIN_MODE=mode, TMPDIR=gpu_job.folder)
    try:
        gpu_job.wait_for(lambda: gpu_job.process()["ended"] == "exit")
        checked_report(gpu_job, mode, log.read_text())
        with contextlib.suppress(subprocess.TimeoutExpired):
            nsys.wait(timeout=NSYS_REPORT_SECONDS)
    finally:
        agent = f"start-agent --session-name profile-{nsys.pid} "
        subprocess.run(["pkill", "-KILL", "-f", agent], check=False)
    if nsys.returncode is None or not export.exists():
        pytest.skip("the job and its trace are right, but this nsys cannot make a report")
    with contextlib.closing(sqlite3.connect(export)) as seen:
        (count,) = seen.execute("select count(*) from CUPTI_ACTIVITY_KIND_KERNEL").fetchone()
    assert count == LAUNCHES

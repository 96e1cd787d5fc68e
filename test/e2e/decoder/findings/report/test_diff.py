"""Closing the loop: comparing runs, gates, and keeping to a part of a run."""

import json
import random

import pytest
from composer import MS, US, Composer, loop
from support import TRACES, events_of, kernalin, report_on, warnings_of, whatif

DAY = 86_400_000 * MS


def training(load=0, work=10 * MS, jitter=0, seconds=1.8, seed=0):
    draw = random.Random(seed)

    def step(job):
        if load:
            job.load(20, load)
        job.large_launch(10, int(work * (1 + draw.uniform(-jitter, jitter))), name="gemm")
        job.large_launch(11, 2 * MS, name="norm")
        job.sync()

    return loop(step, "timed", seconds)


def pair(folder, before, after):
    return before.write(folder / "before"), after.write(folder / "after")


def diff(*arguments):
    result = json.loads(kernalin("diff", "--json", *arguments).stdout)
    return result | {"measures": {measure["name"]: measure for measure in result["measures"]}}


def test_a_fix_is_confirmed_and_the_next_limiter_named(tmp_path):
    paths = pair(tmp_path, training(load=12 * MS), training())
    result = diff(*paths)
    step = result["measures"]["step-time"]
    assert (step["change"], step["above_noise"]) == (pytest.approx(-0.5, abs=0.01), True)
    assert [(f["rule"], f["status"]) for f in result["findings"]] == [("host-starvation", "fixed")]
    assert result["kernels"] == []
    screen = " ".join(kernalin("diff", *paths).stdout.split())
    assert screen.startswith("Faster: the median step went from 24")
    assert "the top kernel is gemm" in screen
    assert [f["status"] for f in diff(*paths[::-1])["findings"]] == ["new"]
    assert [f["status"] for f in diff(paths[0], paths[0])["findings"]] == ["remains"]


def test_the_kernel_that_changed_is_named(tmp_path):
    (kernel,) = diff(*pair(tmp_path, training(), training(work=15 * MS)))["kernels"]
    assert (kernel["name"], kernel["change"]) == ("gemm", pytest.approx(0.5, abs=0.05))


@pytest.mark.parametrize("seed", range(4))
def test_two_runs_of_a_noisy_job_are_no_change(tmp_path, seed):
    paths = pair(tmp_path, *(training(jitter=0.5, seed=2 * seed + n) for n in range(2)))
    assert diff(*paths)["verdict"].startswith("No change in speed")
    kernalin("diff", *paths, "--fail-on", "step-time=0%")


@pytest.mark.parametrize(
    ("gates", "status"),
    [
        (["step-time=5%"], 1),
        (["step-time=500%"], 0),
        (["launches=1%"], 0),
        (["launches=1%", "p95-step-time=5%"], 1),
        (["warning"], 1),
        (["critical"], 0),
        (["speed=5%"], 2),
        (["step-time=fast"], 2),
        (["step-time=-5%"], 2),
    ],
)
def test_gates(tmp_path, gates, status):
    paths = pair(tmp_path, training(), training(load=12 * MS))
    options = [f"--fail-on={gate}" for gate in gates]
    assert bool(kernalin("diff", *paths, *options, status=status).stderr) == (status > 0)
    kernalin("diff", *paths[::-1], *options, status=2 if status == 2 else 0)


def test_a_gate_that_cannot_be_judged_does_not_pass(tmp_path):
    paths = pair(tmp_path, training(), training(work=100 * MS, seconds=0.2))
    assert "step-time" in kernalin("diff", *paths, "--fail-on=step-time=5%", status=2).stderr


def test_memory_is_gated_on_real_traces():
    good, bad = (TRACES / f"timed/{name}.kernalin" for name in ("leak_fixed", "leak"))
    kernalin("diff", good, bad, "--fail-on=peak-memory=5%", status=1)
    kernalin("diff", bad, good, "--fail-on=peak-memory=5%", "--fail-on=warning")
    assert "peak memory fell" in diff(bad, good)["verdict"]


def test_a_folders_last_two_runs_are_compared(tmp_path):
    training(work=30 * MS).write(tmp_path / "c.kernalin", start=DAY)
    assert "no earlier run" in kernalin("diff", tmp_path, status=2).stderr
    training(work=20 * MS).write(tmp_path / "b.kernalin", start=2 * DAY)
    training().write(tmp_path / "a.kernalin", start=3 * DAY)
    for options, expected in ([], (22, 12)), (["--run=2"], (32, 22)):
        step = diff(tmp_path, *options)["measures"]["step-time"]
        assert (round(step["before"] / MS), round(step["after"] / MS)) == expected


@pytest.mark.parametrize(("severity", "status"), [("info", 1), ("warning", 1), ("critical", 0)])
def test_a_report_as_a_gate(tmp_path, severity, status):
    slow, healthy = pair(tmp_path, training(load=12 * MS), training())
    assert "DataLoader" in kernalin("report", "--fail-on", severity, slow, status=status).stdout
    kernalin("report", "--fail-on", severity, healthy)


@pytest.fixture
def two_halves(tmp_path):
    """Steps 1 to 200 take 10 ms. The next 200 wait as long again for their data."""
    job = Composer("timed")
    for step in range(400):
        if step >= 200:
            job.load(20, 10 * MS)
        job.large_launch(10, 10 * MS - 30 * US)
        job.sync()
        job.step()
    return job.write(tmp_path / "x")


@pytest.mark.parametrize(
    ("window", "launches", "step_ms"),
    [
        ("--steps=-200", 200, 10),
        ("--steps=201-", 200, 20),
        ("--steps=251-350", 100, 20),
        ("--to=1.5s", 150, 10),
        ("--from=3s --to=5000ms", 100, 20),
    ],
)
def test_a_window(two_halves, window, launches, step_ms):
    report = report_on(two_halves, *window.split())
    (process,) = report["processes"]
    kinds = [event["kind"] for event in events_of(two_halves, *window.split())]
    assert process["counts"]["launches"] == kinds.count("launch")
    assert kinds.count("launch") == pytest.approx(launches, abs="--steps" not in window)
    assert process["steps"]["median_ns"] == pytest.approx(step_ms * MS, rel=0.03)
    assert [f["rule"] for f in warnings_of(report)] == ["host-starvation"] * (step_ms == 20)


def test_memory_from_before_a_window_is_still_there():
    path = TRACES / "timed/leak.kernalin"
    windows = [], ["--steps=20-"]
    whole, part = (report_on(path, "--at=end", *w)["processes"][0]["devices"][0] for w in windows)
    assert part["ledger"]["live_bytes"] == whole["ledger"]["live_bytes"]
    assert part["peak_reserved_bytes"] == whole["peak_reserved_bytes"]
    assert whatif(path, "--steps=-20") != whatif(path)


@pytest.mark.parametrize("window", ["--steps=9-3", "--steps=x", "--from=soon", "--steps=900-"])
def test_a_bad_window_is_refused(two_halves, window):
    done = kernalin("report", two_halves, window, status=2)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)

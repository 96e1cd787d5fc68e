"""Where the time went: the breakdown, the steps, the top lists and the GPU's own condition."""

import pytest
from composer import EVIDENCE, MS, US, loop, run
from support import MIB, kernalin, report_on

SM_MHZ, THROTTLE_REASONS, USED_BYTES, PROCESS_BYTES = 5, 8, 0, 2


def device_of(report):
    (process,) = report["processes"]
    return process["devices"][0]


def mixed(job):
    job.load(5, 2 * MS)
    job.copy(6, 5 * MIB)
    with job.range("forward"):
        job.large_launch(10, gpu=400 * US, count=10, name="matmul")
        with job.range("attention"):
            job.large_launch(11, gpu=100 * US, count=20, name="softmax")
    job.large_launch(12, gpu=3 * MS, name="ncclDevKernel_AllReduce")
    job.launch(13, count=100, gpu=5 * US, name="scale")
    job.item(14)


def host_bound(job):
    job.launch(10, count=500, gpu=US, host=10 * US)
    job.sync()


def never_waits(job):
    for _ in range(20):
        job.large_launch(10, gpu=job.random.randint(100, 300) * US)
        job.launch(11, count=10)


@pytest.mark.parametrize("evidence", ["activity", "utilization", "timed", "timeline", "profile"])
@pytest.mark.parametrize("step", [mixed, host_bound, never_waits])
def test_the_parts_add_up_and_the_busy_share_is_right(tmp_path, evidence, step):
    seconds = {"utilization": 1.1, "activity": 0.7, "timed": 0.7}.get(evidence, 0.3)
    job = loop(step, evidence, seconds)
    device = device_of(report_on(job.write(tmp_path / "job")))
    time = device["time"]
    assert sum(time["parts_ns"].values()) == pytest.approx(time["steady_ns"], abs=8)
    true_share = job.gpu_ns / max(job.now, job.gpu_free_at)
    assert device["gpu_busy_share"] == pytest.approx(true_share, abs=0.04)
    if evidence in ("timeline", "profile"):
        assert (device["gpu_busy_ns"], device["gpu_time_evidence"]) == (job.gpu_ns, "measured")
    else:
        assert device["gpu_busy_ns"] == pytest.approx(job.gpu_ns, abs=0.06 * job.now)
        assert device["gpu_time_evidence"] == "estimated"


@EVIDENCE
def test_each_part_and_each_list(tmp_path, evidence):
    time = device_of(run(tmp_path, mixed, evidence))["time"]
    parts = {name: ns / time["steps"] / MS for name, ns in time["parts_ns"].items()}
    expected = {"compute": 6.5, "communication": 3, "copies": 1.05, "idle_no_calls": 2}
    assert {name: parts[name] for name in expected} == pytest.approx(expected, rel=0.05)
    assert time["median_step_ns"] == pytest.approx(12.8 * MS, rel=0.02)

    def in_ms(items, key):
        return [
            (key(item), pytest.approx(item["gpu_ns"] / time["steps"] / MS, rel=0.06))
            for item in items
        ]

    assert in_ms(time["kernels"][:5], lambda item: item["name"]) == [
        ("matmul", 4), ("ncclDevKernel_AllReduce", 3), ("softmax", 2),
        ("[copy to device]", 1.05), ("scale", 0.5),
    ]  # fmt: skip
    assert in_ms(time["lines"][:2], lambda item: item["site"]["line"]) == [(10, 4), (12, 3)]
    assert in_ms(time["ranges"], lambda item: item["name"]) == [("forward", 6), ("attention", 2)]


@EVIDENCE
def test_communication_behind_computing_is_not_counted_twice(tmp_path, evidence):
    def step(job):
        job.large_launch(10, gpu=MS, count=2)
        job.large_launch(11, gpu=7 * MS, name="ncclKernel_AllReduce", stream=9)
        job.large_launch(12, gpu=MS, count=4)
        job.sync()

    time = device_of(run(tmp_path, step, evidence, before=forget_samples))["time"]
    assert time["parts_ns"]["compute"] / time["steps"] == pytest.approx(6 * MS, rel=0.03)
    assert time["parts_ns"]["communication"] / time["steps"] == pytest.approx(3 * MS, rel=0.05)


def forget_samples(job):
    job.sampled_at = 1 << 60


def test_without_timed_kernels_no_list_is_made_up(tmp_path):
    time = device_of(run(tmp_path, mixed, "activity"))["time"]
    assert (time["basis"], time["kernels"], time["lines"]) == ("counter-samples", None, None)


@EVIDENCE
def test_steps_come_from_the_launch_pattern(tmp_path, evidence):
    def token(job):
        job.launch(9, name="embed")
        for _ in range(12):
            job.large_launch(10, gpu=200 * US, name="attend")
            job.launch(11, name="norm", blocks=len(job.ends) + 1)
        job.large_launch(12, gpu=(6 if len(job.ends) == 100 else 1) * MS, name="head")
        job.item(13)
        if len(job.ends) % 10 == 0:
            job.item(14)

    report = run(tmp_path, token, evidence, stepped=False)
    steps = report["processes"][0]["steps"]
    assert steps["source"] == "launch-pattern"
    assert steps["median_ns"] == pytest.approx(3.5 * MS, rel=0.02)
    (slow,) = device_of(report)["time"]["slow_steps"]
    assert slow["ns"] == pytest.approx(8.5 * MS, rel=0.02)
    if evidence != "timed":
        assert slow["part"] == "compute"


def test_a_busy_gpu_is_not_made_idle_by_samples_that_lag(tmp_path):
    def start_up(job):
        job.sample_lag = True
        job.spend(190 * MS)

    report = run(tmp_path, healthy, "timed", before=start_up, seconds=1.2)
    assert device_of(report)["gpu_busy_share"] > 0.97


def test_irregular_work_has_no_steps(tmp_path):
    def anything(job):
        job.large_launch(job.random.randint(10, 40), gpu=MS)
        job.sync(job.random.randint(50, 90))

    steps = run(tmp_path, anything, "timed", stepped=False)["processes"][0]["steps"]
    assert (steps["source"], steps["median_ns"]) == (None, None)


def healthy(job):
    job.large_launch(10, gpu=5 * MS)
    job.sync()


@pytest.mark.parametrize(
    ("reasons", "mhz", "cause"),
    [(0x20, 1100, "heat"), (0x4, 1400, "power cap"), (0x4, 1950, None), (0x1, 600, None)],
)
def test_throttling_is_named_when_it_costs_clock_speed(tmp_path, reasons, mhz, cause):
    def step(job):
        late = job.now > 300 * MS
        job.sample_fields = {SM_MHZ: mhz if late else 1980, THROTTLE_REASONS: reasons * late}
        healthy(job)

    report = run(tmp_path, step, "timed", seconds=1.5)
    throttling = device_of(report)["time"]["throttling"]
    assert (throttling and (throttling["cause"], throttling["sm_mhz"])) == (cause and (cause, mhz))
    assert ("throttled" in report["verdict"]) == bool(cause)


@pytest.mark.parametrize("evidence", ["timed", "timeline"])
@pytest.mark.parametrize("others_mib", [900, 0])
def test_a_busy_neighbour_is_named_and_its_time_is_not_ours(tmp_path, evidence, others_mib):
    def step(job):
        job.neighbour_share = 0.5
        job.sample_fields = {USED_BYTES: (1000 + others_mib) * MIB, PROCESS_BYTES: 1000 * MIB}
        job.gpu_free_at = job.now + 5 * MS
        healthy(job)

    report = run(tmp_path, step, evidence, seconds=1.5)
    device = device_of(report)
    assert report["findings"] == []
    assert ("another process" in report["verdict"]) == bool(others_mib)
    if others_mib:
        assert 0.35 < device["time"]["neighbour_share"] < 0.55
        assert device["gpu_busy_share"] == pytest.approx(0.5, abs=0.11)


def test_a_job_that_is_killed_before_its_last_records_come_does_not_seem_idle(tmp_path):
    job = loop(healthy, "timeline", 0.5)
    job.evidence = "activity"
    for _ in range(40):
        healthy(job)
        job.step()
    report = report_on(job.write(tmp_path / "job"))
    assert device_of(report)["gpu_busy_share"] > 0.99


def test_the_text_fits_and_users_names_stay_text(tmp_path):
    def step(job):
        with job.range("evil\x1b[31m" + "r" * 100):
            job.large_launch(10, gpu=5 * MS, name="k\x07" + "é" * 200)
        job.sync()

    path = loop(step, "timeline", 0.2).write(tmp_path / "job")
    first, everything = (kernalin("report", *more, path).stdout for more in ((), ("--all",)))
    assert len(first.splitlines()) <= 24
    assert "Kernels by GPU time" in first
    assert "Ranges by GPU time" in everything
    assert not {"\x1b", "\x07"} & set(everything)
    assert (
        max(
            len(line)
            for line in everything.splitlines()
            if "kernalin " not in line and "File" not in line
        )
        <= 100
    )


def test_a_run_that_is_told_of_before_its_call_returns_has_its_line(tmp_path):
    def step(job):
        job.large_launch(10, gpu=MS)
        call, run = job.records[-2:]
        job.records[-2:] = [run[:8] + call[8:16] + run[16:], call[:8] + run[8:16] + call[16:]]
        job.sync()

    report = report_on(loop(step, "timeline", 0.15).write(tmp_path / "job"))
    (line,) = report["processes"][0]["devices"][0]["time"]["lines"]
    assert line["site"]["line"] == 10


@pytest.mark.parametrize("stepped", [True, False])
@pytest.mark.parametrize("evidence", ["timed", "timeline"])
def test_a_host_that_runs_ahead_has_the_gpus_steps(tmp_path, evidence, stepped):
    def step(job):
        for line in (7, 8, 9, 10):
            job.large_launch(line, gpu=MS, count=1 if line < 10 else 5)
        if len(job.ends) % 10 == 9:
            job.item(11)

    (process,) = run(tmp_path, step, evidence, seconds=1.5, stepped=stepped)["processes"]
    time = process["devices"][0]["time"]
    steps = [process["steps"][key] for key in ("median_ns", "p95_ns")]
    assert steps == pytest.approx([8 * MS] * 2, rel=0.03)
    assert time["slow_steps"] == []
    assert time["kernels"][0]["gpu_ns"] / time["steps"] == pytest.approx(8 * MS, rel=0.03)


def starts_late(job):
    job.gpu_free_at = job.now + 2 * MS
    job.large_launch(10, gpu=MS)
    job.sync()


@pytest.mark.parametrize("evidence", ["activity", "timeline", "profile"])
def test_idle_time_with_no_cause_is_in_the_verdict_with_the_tracings_part(tmp_path, evidence):
    path = loop(starts_late, evidence, 0.7).write(tmp_path / "job")
    words = " ".join(kernalin("report", path).stdout.split())
    ending = "." if evidence == "activity" else "; the profiling overhead causes some of that."
    assert f"though the GPU was idle 67% of the time{ending}" in words

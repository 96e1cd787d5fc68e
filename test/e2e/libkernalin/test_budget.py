"""KERNALIN_BUDGET, and what a report says of the cost and of what was shed."""

import pytest
from composer import COST, MS, US, Composer, loop
from support import MIB, PRELUDE, kernalin, report_on, status_of, warnings_of

NOTHING, STACKS, WORK, WAITS = range(4)
LAUNCHES = """
    import cu, time
    cu.use_device()
    launch, count = cu.launcher(cu.kernel()), 0
    end = time.monotonic() + 1.5
    while time.monotonic() < end:
        for _ in range(50):
            launch()
        cu.cuCtxSynchronize()
        count += 50
    print(count)
"""


def test_without_one_everything_is_recorded_and_the_cost_is_shown(job):
    process = job.python(LAUNCHES, STANDIN_TIMED=1).process()
    tracing = process["tracing"]
    assert (process["counts"]["launches"], tracing["budget_share"]) == (int(job.stdout), None)
    assert tracing["shed_calls"] == tracing["shed_ns"]["stacks"] == 0
    assert min(tracing["cost_ns"][part] for part in ("calls", "stacks", "timing")) > 0
    assert 0 < tracing["cost_share"] < 1
    assert "recording cost" in kernalin("report", job.traces).stdout


def test_a_wait_for_room_in_the_gpus_queue_is_no_cost(job):
    source = """
    import cu
    cu.use_device()
    launch = cu.launcher(cu.kernel())
    for _ in range(200):
        launch()
    """
    process = job.python(
        source, KERNALIN_PROGRESS_MARKS="all", STANDIN_TIMED=1, STANDIN_FULL_QUEUE_US=3000
    ).process()
    assert process["window_end_ns"] > 600 * MS
    assert process["tracing"]["cost_share"] < 0.1


def test_stacks_go_first_and_every_launch_is_still_counted(job):
    process = job.python(LAUNCHES, STANDIN_TIMED=1, KERNALIN_BUDGET="0.05%").process()
    levels = [event["op"] for event in job.events("cost") if event["op"] != "sheds_nothing"]
    counts = process["counts"]
    assert levels[0] == "sheds_stacks"
    assert "sheds_work" in levels
    assert counts["launches"] + counts["shed_launches"] == int(job.stdout)
    assert counts["shed_launches"] > counts["launches"]
    assert sum(bucket["launches"] for bucket in process["history"]) == int(job.stdout)
    assert process["lost_events"] == 0
    assert "To stay within KERNALIN_BUDGET=0.05," in process["notes"][0]


def test_every_thread_has_its_shed_calls_counted(job):
    job.python("""
        import cu, threading, time
        cu.use_device()
        launch, count, end = cu.launcher(cu.kernel()), 0, time.monotonic() + 1
        def launch_some():
            [launch() for _ in range(100)]
        while time.monotonic() < end or count < 100_000:
            threads = [threading.Thread(target=launch_some) for _ in range(4)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
            count += 400
        print(count)
    """, KERNALIN_BUDGET="0.01")  # fmt: skip
    counts = job.process()["counts"]
    assert counts["shed_launches"] > 100 * 64
    assert counts["launches"] + counts["shed_launches"] == int(job.stdout)


def test_allocator_events_stay_exact_and_large_tensors_keep_their_lines(torch_job):
    torch_job.python(PRELUDE + """
    x, end = torch.ones(64, device="cuda"), time.monotonic() + 0.5
    while time.monotonic() < end:
        x + x
    large = mib(100)
    stats = torch.cuda.memory_stats()
    print(stats["allocation.all.allocated"], stats["requested_bytes.all.peak"])
    """, KERNALIN_BUDGET="0.001")  # fmt: skip
    process = torch_job.process()
    (device,) = process["devices"]
    assert torch_job.stdout.split() == [
        str(process["counts"]["tensor_allocs"]),
        str(device["peak_requested_bytes"]),
    ]
    assert process["counts"]["shed_launches"] > 0
    assert device["ledger"]["owners"][0]["site"]["line"] == torch_job.line("# helper")


@pytest.mark.parametrize(
    "setting", [{"KERNALIN_BUDGET": value} for value in ("0", "101", "one")]
    + [{"KERNALIN_BUDGET": "1", "KERNALIN_MODE": "timeline"}],
)  # fmt: skip
def test_a_budget_that_cannot_apply_costs_one_line(job, setting):
    job.python("import cu; cu.launch(cu.kernel())", **setting)
    assert job.stderr.count("KERNALIN_BUDGET") == 1
    assert job.process()["tracing"]["budget_share"] is None


def shed(job, level, launches=0):
    job.name(7, (11).to_bytes(4, "little") + job.string("10000").to_bytes(4, "little"))
    job.record(COST, level, [0, 0, 0, 0, 0, launches, 0])


def with_windows(step, windows):
    """Between the windows, each of two seconds, only steps and counter samples are left."""

    def shedding_step(job):
        is_shed = int(job.now / (1000 * MS)) not in windows
        if is_shed != job.is_shed:
            shed(job, WORK if is_shed else NOTHING)
        job.is_shed, before = is_shed, len(job.records)
        step(job)
        if is_shed:
            job.records[before:] = [record for record in job.records[before:] if record[0] == 13]

    return loop(
        shedding_step, "timed", seconds=6, before=lambda job: setattr(job, "is_shed", False)
    )


def busy_step(job):
    job.large_launch(5, gpu=20 * MS, count=2)
    job.sync()


def test_what_was_shed_is_not_taken_for_idleness(tmp_path):
    report = report_on(with_windows(busy_step, {0, 3}).write(tmp_path / "x"))
    (device,) = report["processes"][0]["devices"]
    assert (warnings_of(report), status_of(report, "host-starvation")) == ([], "clean")
    assert device["gpu_busy_share"] > 0.95
    assert device["gpu_busy_ns"] is None


def test_a_finding_from_the_windows_has_the_whole_runs_rates(tmp_path):
    def step(job):
        job.launch(7, count=200, host=100 * US)
        job.load(8, 30 * MS)

    whole, sampled = (
        warnings_of(report_on(with_windows(step, windows).write(tmp_path / "x")))
        for windows in (range(9), {1})
    )
    assert [f["rule"] for f in sampled] == ["host-starvation", "launch-overhead"]
    for one, other in zip(whole, sampled, strict=True):
        assert one["site"] == other["site"]
        assert one["metrics"]["gain_ms_per_step"] == pytest.approx(
            other["metrics"]["gain_ms_per_step"], rel=0.05
        )


def test_with_no_window_the_rules_about_time_are_withheld(tmp_path):
    report = report_on(with_windows(busy_step, ()).write(tmp_path / "x"))
    rules = ("launch-overhead", "host-sync", "pageable-copy", "host-starvation", "allocation-churn")
    assert all("KERNALIN_BUDGET" in c["reason"] for c in report["checks"] if c["rule"] in rules)
    assert report["processes"][0]["steps"]["median_ns"] == pytest.approx(40 * MS, rel=0.02)


def test_small_tensors_that_lose_their_line_are_no_leak(tmp_path):
    job, size = Composer(), MIB // 2
    job.allocator(3, 1 << 40, 256 * MIB)
    for slot in range(400):
        job.allocator(0, (1 << 40) + slot * size, size, line=3)
    shed(job, STACKS)
    for slot in range(400):
        job.spend(MS)
        for op in (1, 2, 0):
            job.allocator(op, (1 << 40) + slot * size, size)
        job.step()
    assert status_of(report_on(job.write(tmp_path / "x")), "leak") == "clean"


def test_a_job_that_went_on_unseen_did_not_die_of_an_oom(tmp_path):
    job = Composer()
    job.launch(3)
    shed(job, WORK)
    job.record(6, 0, [0, 0, 1 << 40, 0, 0], line=4, result=2)
    shed(job, WORK, launches=5000)
    assert "critical" not in {
        f["severity"] for f in report_on(job.write(tmp_path / "x"))["findings"]
    }

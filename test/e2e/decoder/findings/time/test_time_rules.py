"""launch-overhead and allocation-churn, on composed traces whose true answer is known."""

import pytest
from composer import CONTROL, MS, US, Composer, loop
from support import MIB, findings_of, report_on, status_of, warnings_of


def run_loop(path, step, evidence="activity", **options):
    options.setdefault("seconds", 0.5 if evidence in ("timed", "timeline") else 1.8)
    return report_on(loop(step, evidence, **options).write(path / "composed.kernalin"))


def tiny_kernels(job):
    job.launch(10, count=400)
    job.launch(20, count=100)
    job.sync()


@pytest.mark.parametrize("evidence", ["timeline", "timed", "activity", "utilization", None])
def test_tiny_kernels_are_ranked_by_line_with_their_gain(tmp_path, evidence):
    (finding,) = warnings_of(run_loop(tmp_path, tiny_kernels, evidence))
    assert (finding["rule"], finding["evidence"]) == (
        "launch-overhead",
        "measured" if evidence == "timeline" else "estimated",
    )
    assert [line["site"]["line"] for line in finding["lines"]] == [10, 20]
    assert finding["metrics"]["launches_per_step"] == pytest.approx(500, rel=0.02)
    # Of each 10 ms the GPU works for 1.
    assert finding["metrics"]["gain_ms_per_step"] == pytest.approx(9, rel=0.03)


@pytest.mark.parametrize("evidence", ["timeline", "timed", "activity", "utilization", None])
def test_launches_behind_a_busy_gpu_are_no_finding(tmp_path, evidence):
    def step(job):
        job.large_launch(5, gpu=12 * MS)
        tiny_kernels(job)

    report = run_loop(tmp_path, step, evidence)
    assert report["findings"] == []
    assert status_of(report, "launch-overhead") == ("clean" if evidence else "unavailable")


def test_a_long_kernel_on_a_small_grid_hides_launches_too(tmp_path):
    def step(job):
        job.launch(5, gpu=12 * MS, name="spin")
        tiny_kernels(job)

    assert run_loop(tmp_path, step)["findings"] == []
    assert run_loop(tmp_path, step, evidence=None)["findings"] == []


def test_the_exposed_line_is_blamed_and_not_the_one_with_most_launches(tmp_path):
    def step(job):
        job.large_launch(5, gpu=15 * MS)
        job.launch(10, count=700)
        job.sync()
        job.launch(20, count=400)

    (finding,) = findings_of(run_loop(tmp_path, step), "launch-overhead")
    assert finding["site"]["line"] == 20


def starved(job):
    job.spend(30 * MS)
    job.large_launch(5, gpu=12 * MS)
    tiny_kernels(job)


def waits_for_each_result(job):
    for _ in range(100):
        job.launch(10)
        job.sync()


def computes_between_launches(job):
    job.launch(10, count=50, host=300 * US)


@pytest.mark.parametrize(
    ("step", "rules"),
    [
        (starved, ["host-starvation"]),
        (waits_for_each_result, ["host-sync"]),
        (computes_between_launches, []),
    ],
)
def test_other_idleness_is_not_blamed_on_launches(tmp_path, step, rules):
    report = run_loop(tmp_path, step, seconds=1.2)
    assert [finding["rule"] for finding in report["findings"]] == rules
    assert "idle" in report["verdict"]


def healthy(job):
    job.large_launch(5, gpu=20 * MS)
    job.sync()


def test_start_up_is_not_steady_state(tmp_path):
    def load_model(job):
        for _ in range(100):
            job.malloc(3, 0x1000000, 64 * MIB, host=2 * MS)
            job.launch(4, count=400)
            job.free(3, 0x1000000)

    report = run_loop(tmp_path, healthy, before=load_model)
    assert report["findings"] == []
    assert [status_of(report, rule) for rule in ("launch-overhead", "allocation-churn")] == [
        "clean"
    ] * 2
    assert report["processes"][0]["steps"]["median_ns"] == pytest.approx(20 * MS, rel=0.01)


def test_churn_that_stops_early_is_start_up_even_without_steps(tmp_path):
    def load_files(job):
        for _ in range(100):
            job.malloc(3, 0x1000000, 64 * MIB, host=2 * MS)
            job.free(3, 0x1000000, host=2 * MS)

    assert run_loop(tmp_path, healthy, before=load_files, stepped=False)["findings"] == []


def test_a_run_too_short_to_judge_is_not_called_clean(tmp_path):
    report = run_loop(tmp_path, lambda job: job.launch(10, count=500), seconds=0.02)
    for check in report["checks"]:
        if check["rule"] in ("launch-overhead", "allocation-churn"):
            assert (check["status"], bool(check["reason"])) == ("unavailable", True)


def test_lost_launches_are_not_called_clean(tmp_path):
    def lose_some(job):
        job.lost[0] = 12345

    report = run_loop(tmp_path, healthy, before=lose_some)
    assert status_of(report, "launch-overhead") == "unavailable"
    assert report["processes"][0]["lost_events"] == 12345


@pytest.mark.parametrize(("space", "cause"), [(0, "driver"), (3, "pinned"), (2, "stream-ordered")])
def test_churn_counts_the_calls_and_not_the_wait_for_the_gpu(tmp_path, space, cause):
    def step(job):
        job.malloc(7, 0x1000000, 64 * MIB, host=1 * MS, space=space)
        job.large_launch(8, gpu=8 * MS)
        if space:
            job.sync()
        job.free(9, 0x1000000, host=1 * MS, space=space)

    (finding,) = warnings_of(run_loop(tmp_path, step))
    assert (finding["rule"], finding["site"]["line"]) == ("allocation-churn", 7)
    assert finding["metrics"]["cause"] == cause
    assert finding["metrics"]["driver_allocs_per_step"] == pytest.approx(1)
    assert finding["metrics"]["gain_ms_per_step"] == pytest.approx(2, rel=0.03)


def test_churn_behind_a_busy_gpu_wins_nothing(tmp_path):
    def step(job):
        job.large_launch(8, gpu=10 * MS)
        job.malloc(7, 0x1000000, MIB, host=2 * MS, space=2)
        job.free(9, 0x1000000, host=2 * MS, space=2)
        job.sync()

    assert warnings_of(run_loop(tmp_path, step)) == []


def test_growth_is_not_churn(tmp_path):
    def step(job):
        job.malloc(7, job.now << 12, MIB, host=5 * MS)
        healthy(job)

    assert status_of(run_loop(tmp_path, step), "allocation-churn") == "clean"


@pytest.mark.parametrize(
    ("asked", "cause", "line"), [(True, "empty-cache", 30), (False, "retry", 7)]
)
def test_empty_cache_is_told_from_the_allocators_own_flush(tmp_path, asked, cause, line):
    address, size = 0x10000000, 64 * MIB

    def step(job):
        job.malloc(7, address, size, host=2 * MS)
        job.allocator(3, address, size, 7)
        job.allocator(0, address, size, 7)
        healthy(job)
        job.allocator(1, address, size)
        job.allocator(2, address, size)
        if asked:
            job.record(CONTROL, 0, [0, 0], 30)
        job.allocator(4, address, size, 30 if asked else 7)
        job.free(30 if asked else 7, address, host=2 * MS)

    report = run_loop(tmp_path, step)
    (finding,) = warnings_of(report)
    assert (finding["metrics"]["cause"], finding["site"]["line"]) == (cause, line)
    assert finding["metrics"]["gain_ms_per_step"] == pytest.approx(4, rel=0.03)
    assert (report["processes"][0]["devices"][0]["allocator_retries"] == 0) == asked


def test_a_line_that_only_makes_tensors_is_churn(tmp_path):
    def step(job):
        for _ in range(1000):
            job.allocator(0, 0x10000000, 512, 12)
            job.spend(2 * US)
            job.allocator(2, 0x10000000, 512)

    def reserve(job):
        job.allocator(3, 0x10000000, 2 * MIB, 12)

    (finding,) = warnings_of(run_loop(tmp_path, step, seconds=0.05, before=reserve))
    assert (finding["metrics"]["cause"], finding["site"]["line"]) == ("allocation-rate", 12)
    assert "out=" in finding["advice"]


def test_figures_a_step_are_not_inflated_by_what_follows_the_last_step(tmp_path):
    job = Composer()
    for number in range(180):
        tiny_kernels(job)
        if number < 120:
            job.step()
    (finding,) = warnings_of(report_on(job.write(tmp_path / "x")))
    assert finding["metrics"]["launches_per_step"] == pytest.approx(500, rel=0.02)

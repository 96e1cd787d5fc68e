"""For each heuristic of the time model, a job whose report would be wrong without it."""

import pytest
from composer import MS, US, Composer, loop
from support import findings_of, report_on, warnings_of

# The decoder chooses a step pattern when this many calls have come, and again at the end.
CALLS_PER_BATCH = 1 << 17
# Estimates of the GPU's busy share are meant to be good to five points.
BUSY_SHARE_TOLERANCE = 0.05


def device_of(report):
    (process,) = report["processes"]
    return process["devices"][0]


def true_busy_share(job):
    return job.gpu_ns / max(job.now, job.gpu_free_at)


def test_steps_outlast_a_shorter_loop_at_the_end_of_the_job(tmp_path):
    """The last loop has most of the last batch's calls, but a quarter of the job's time."""
    job, steps = Composer(), 1000
    for _ in range(steps):
        start_ns = job.now
        job.launch(10, name="embed")
        job.large_launch(11, gpu=80 * US, count=67, name="layer")
        job.launch(12, name="head")
        job.sync(13)
    step_ns = job.now - start_ns
    while job.correlation <= CALLS_PER_BATCH:
        job.launch(20, gpu=40 * US, name="score")
        job.sync(21)

    (process,) = report_on(job.write(tmp_path / "job"))["processes"]
    assert process["steps"]["source"] == "launch-pattern"
    assert process["steps"]["median_ns"] == pytest.approx(step_ns, rel=0.01)
    assert process["steps"]["count"] == pytest.approx(steps, rel=0.03)


def test_tiny_kernels_still_count_where_nvml_adds_less_for_a_launch(tmp_path):
    """The decoder subtracts 1.3 us per launch, which is more than this GPU counts in all."""

    def step(job):
        job.spacing = 500
        job.launch(10, count=500, gpu=700, host=10 * US)
        job.sync()

    job = loop(step, "timed", 0.65)
    device = device_of(report_on(job.write(tmp_path / "job")))
    assert device["gpu_busy_share"] == pytest.approx(true_busy_share(job), abs=BUSY_SHARE_TOLERANCE)


def test_syncs_cost_no_more_than_a_full_launch_queue_would_hide(tmp_path):
    """The syncs wait for 124 ms per step, but the launch queue holds only 52 ms of kernels."""

    def training(has_syncs):
        def step(job):
            for _ in range(30):
                job.launch(10, count=100, gpu=50 * US, host=10 * US)
                if has_syncs:
                    job.sync(11)
            job.launch(12, count=1000, gpu=50 * US, host=190 * US)

        return loop(step, "timeline", 1)

    job, fixed = training(has_syncs=True), training(has_syncs=False)
    saved_ns = (job.ends[-1] - job.ends[-2]) - (fixed.ends[-1] - fixed.ends[-2])
    (finding,) = findings_of(report_on(job.write(tmp_path / "job")), "host-sync")
    assert finding["metrics"]["gain_ms_per_step"] == pytest.approx(saved_ns / MS, rel=0.06)


@pytest.mark.parametrize("has_large_kernel", [True, False])
def test_with_only_syncs_to_go_by_a_large_grid_may_hide_the_launches(tmp_path, has_large_kernel):
    """The large kernel ends just before the CPU has launched the rest, so no sync waits for it."""

    def step(job):
        if has_large_kernel:
            job.large_launch(10, gpu=10 * MS)
        job.launch(11, count=550, gpu=US)
        job.sync()

    job = loop(step, evidence=None, seconds=0.3)
    report = report_on(job.write(tmp_path / "job"))
    gain_share = sum(f["metrics"]["gain_share"] for f in findings_of(report, "launch-overhead"))
    assert device_of(report)["time"]["basis"] == "synchronizations"
    assert gain_share == pytest.approx(1 - true_busy_share(job), abs=0.08)
    assert [f["rule"] for f in warnings_of(report)] == ["launch-overhead"] * (not has_large_kernel)


def assert_all_busy_time_is_its_own(job, folder):
    device = device_of(report_on(job.write(folder / "job")))
    assert device["gpu_busy_ns"] == pytest.approx(job.gpu_ns, rel=0.01)
    assert device["time"]["neighbour_share"] is None


def test_a_long_kernel_that_was_never_timed_is_not_taken_for_another_process(tmp_path):
    """It is one launch in 51, and 89% of the GPU's work."""

    def step(job):
        job.launch(10, count=50, gpu=20 * US)
        job.evidence = "activity"
        job.large_launch(11, gpu=8 * MS)
        job.evidence = "timed"
        job.sync()

    assert_all_busy_time_is_its_own(loop(step, "timed", 0.9), tmp_path)


def test_queued_kernels_are_not_taken_for_another_process_while_the_cpu_waits(tmp_path):
    """Every launch is in warm-up, so the NVML samples show a busy GPU and no calls."""
    job = Composer("timed")
    job.large_launch(10, gpu=20 * MS, count=60)
    job.sync()
    assert_all_busy_time_is_its_own(job, tmp_path)

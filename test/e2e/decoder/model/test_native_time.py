"""Time in a program without Python, where few calls have a stack."""

import pytest
from composer import MS, US, run
from support import MIB, warnings_of


def run_native(folder, step):
    def start(job):
        job.is_native = True

    return run(folder, step, "timed", before=start, seconds=3, stepped=False)


def test_a_call_with_a_stack_is_a_step_like_the_others(tmp_path):
    def step(job):
        job.large_launch(0x10, gpu=200 * US, count=10)
        job.sync(0x20)

    (process,) = run_native(tmp_path, step)["processes"]
    assert process["steps"]["median_ns"] == pytest.approx(2.04 * MS, rel=0.02)
    assert process["devices"][0]["time"]["slow_steps"] == []


def costly_sync(job):
    job.large_launch(0x10, gpu=2 * MS, name="solve")
    for _ in range(40):
        job.large_launch(0x20, gpu=20 * US, name="relax")
        job.sync(0x30)
    job.large_launch(0x40, gpu=100 * US, name="gather")
    job.sync(0x50)


def costly_copy(job):
    job.copy(0x10, 64, waits=False)
    job.copy(0x30, 10 * MIB, waits=False)
    job.large_launch(0x40, gpu=2 * MS, name="solve")
    job.sync(0x50)


@pytest.mark.parametrize(
    ("step", "rule"), [(costly_sync, "host-sync"), (costly_copy, "pageable-copy")]
)
def test_a_wait_keeps_its_line(tmp_path, step, rule):
    (finding,) = warnings_of(run_native(tmp_path, step))
    first = finding["lines"][0]
    assert (finding["rule"], first["site"]["function"]) == (rule, "+0x30")
    assert first["metrics"]["gain_share"] > 0.9 * finding["metrics"]["gain_share"]


def test_a_wait_that_may_be_from_either_of_two_lines_is_attributed_to_neither(tmp_path):
    def step(job):
        job.large_launch(0x10, gpu=20 * US)
        job.sync(job.random.choice([0x20, 0x30]))

    (finding,) = warnings_of(run_native(tmp_path, step))
    assert (finding["rule"], finding["site"]) == ("host-sync", None)

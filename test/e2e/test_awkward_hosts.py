"""Hosts with awkward habits end as they would without the recorder, and get a right trace."""

import signal

import pytest
from support import BUILD

# The exit status, how the trace says that it ended, and how many processes use CUDA.
HABITS = {
    "forks": (0, "exit", 7),
    "vforks": (0, "exit", 1),
    "execs": (0, "killed", 1),
    "exits_at_once": (7, "exit", 1),
    "aborts": (-signal.SIGABRT, "killed", 1),
    "faults": (-signal.SIGSEGV, "killed", 1),
    "daemonizes": (0, "killed", 2),
    "closes_everything": (0, "exit", 1),
    "exits_while_threads_launch": (0, "exit", 1),
    "has_many_short_threads": (0, "exit", 1),
    "has_many_live_threads": (0, "exit", 1),
    "has_small_stacks": (0, "exit", 1),
    "takes_signals": (0, "exit", 1),
    "jumps_out_of_a_call": (0, "exit", 1),
    "cancels_a_call": (0, "exit", 1),
    "has_a_cancellation_pending": (0, "exit", 1),
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_habit(job, habit):
    status, ending, count = HABITS[habit]
    job.run(BUILD / "hosts/awkward", habit, preload=None, status=status)
    process = job.start(BUILD / "hosts/awkward", habit)
    process.wait(timeout=20)
    job.finish(process, status)
    traces = job.report()["processes"]
    (first,) = (trace for trace in traces if trace["pid"] == process.pid)
    assert (job.stderr, first["ended"], len(traces)) == ("", ending, count)
    if (launches := int(job.stdout)) >= 0:
        assert 0 <= launches - first["counts"]["launches"] <= first["lost_events"]
        assert first["unfinished_calls"] == []
    assert {trace["counts"]["launches"] for trace in traces if trace is not first} <= {5}
    assert first["losses"]["unreadable_chunks"] == 0

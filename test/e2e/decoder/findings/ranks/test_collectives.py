"""Which rank is to blame, by the ranks' collectives, on traces whose timings are exact."""

import pytest
from composer import GRAPH, LAUNCH, MS, NCCL_CALL, SYNC, Composer
from support import findings_of, report_on, status_of, warnings_of

SECOND = 1000 * MS
START = 20_000 * 86_400 * SECOND
WORK, GRADIENTS, METRICS, WAIT = 10, 20, 30, 40
ALL_REDUCE, BROADCAST, ABORT = 0, 4, 10
NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"


class Rank(Composer):
    """`recorded` says whether NCCL's calls are, or only its kernels."""

    def __init__(self, rank, size=3, recorded=True, steps=10):
        super().__init__(None)
        self.rank, self.size, self.recorded, self.number = rank, size, recorded, 0
        for _ in range(steps):
            self.train().reduce(METRICS, 1).sync(WAIT)

    def reduce(self, line, count, op=ALL_REDUCE, kind=7, root=0):
        self.number += 1
        if self.recorded:
            self.record(
                NCCL_CALL,
                op,
                [0, 0xABC1, self.number, count, kind, root, self.rank, self.size],
                line,
            )
        self.launch(line, name=NCCL)
        return self

    def train(self):
        self.large_launch(WORK, 10 * MS)
        self.reduce(GRADIENTS, 1000)
        self.step()
        return self

    def waits(self):
        self.block(WAIT)
        return self

    def finishes_step(self):
        return self.train().reduce(METRICS, 1).waits()


def judged(folder, ranks, quiet=60 * SECOND, **common):
    """Each rank is a trace, or a trace and what its header says."""
    for place, each in enumerate(ranks):
        job, own = each if isinstance(each, tuple) else (each, {})
        about = {"rank": place, "size": len(ranks), "job": "j", "start": START, "quiet": quiet}
        job.write(folder / f"{place}.kernalin", **about | {"host": "node"} | common | own)
    return report_on(folder)


def blame(report):
    (finding,) = warnings_of(report)
    assert finding["rule"] == "hang"
    lines = [line["site"]["line"] for line in finding["lines"]]
    return (
        finding["metrics"]["cause"],
        finding["ranks"],
        finding["metrics"]["sequence_number"],
        lines,
    )


@pytest.mark.parametrize(("recorded", "number"), [(True, 21), (False, None)])
def test_a_rank_that_never_arrived(tmp_path, recorded, number):
    ranks = [Rank(rank, recorded=recorded) for rank in range(3)]
    report = judged(tmp_path, [ranks[0].finishes_step(), ranks[1], ranks[2].finishes_step()])
    assert blame(report) == ("quiet", [1], number, [GRADIENTS])


def test_a_busy_gpu_does_not_make_the_absent_rank_a_waiter(tmp_path):
    ranks = [Rank(rank).train() for rank in range(3)]
    ranks[1].evidence, ranks[1].neighbour_share = "utilization", 1
    ranks[1].spend(SECOND)
    for rank in (0, 2):
        ranks[rank].reduce(METRICS, 1).waits()
    assert blame(judged(tmp_path, ranks)) == ("quiet", [1], 22, [METRICS])


def test_ranks_that_wait_outside_any_call_are_known_by_their_collectives(tmp_path):
    assert blame(judged(tmp_path, [Rank(0).train(), Rank(1), Rank(2).train()]))[:2] == (
        "quiet",
        [1],
    )


@pytest.mark.parametrize(("recorded", "number"), [(True, 22), (False, None)])
def test_a_rank_that_skipped_one(tmp_path, recorded, number):
    ranks = [Rank(rank, recorded=recorded) for rank in range(3)]
    ranks[0].train()
    report = judged(tmp_path, [rank.finishes_step() for rank in ranks])
    assert blame(report) == ("mismatch", [0], number, [METRICS, GRADIENTS])


@pytest.mark.parametrize(
    ("odd", "cause", "words"),
    [
        ({"count": 2}, "size-mismatch", "all_reduce #21 (8 B)"),
        ({"count": 1, "kind": 2}, "size-mismatch", "with another dtype"),
        ({"count": 1, "op": BROADCAST}, "mismatch", "broadcast #21"),
    ],
)
def test_a_rank_that_called_another_size_type_or_collective(tmp_path, odd, cause, words):
    ranks = [Rank(n).reduce(METRICS, **odd if n == 2 else {"count": 1}).waits() for n in range(3)]
    report = judged(tmp_path, ranks)
    assert blame(report) == (cause, [2], 21, [METRICS, METRICS])
    assert words in report["verdict"]


def test_of_two_ranks_that_differ_both_are_named(tmp_path):
    ranks = [Rank(rank, size=2).reduce(METRICS, 1 + rank).waits() for rank in range(2)]
    assert sorted(blame(judged(tmp_path, ranks))[1]) == [0, 1]


def test_a_mismatch_that_did_not_hang_is_still_wrong(tmp_path):
    ranks = [Rank(rank).reduce(METRICS, 1 + rank // 2) for rank in range(3)]
    (finding,) = warnings_of(judged(tmp_path, ranks, quiet=0, status=0))
    assert (finding["severity"], finding["ranks"]) == ("warning", [2])


def test_one_collective_from_different_lines_is_no_mismatch(tmp_path):
    ranks = [Rank(rank).reduce(METRICS + (rank == 0), 1, BROADCAST) for rank in range(3)]
    assert status_of(judged(tmp_path, ranks, quiet=0, status=0), "hang") == "clean"


def test_a_collective_that_all_entered_and_none_left(tmp_path):
    report = judged(tmp_path, [Rank(rank).train().waits() for rank in range(3)])
    assert blame(report) == ("all-waiting", [0, 1, 2], 21, [GRADIENTS])
    assert "network" in report["verdict"]


def test_one_ranks_file_alone_says_to_look_at_the_others(tmp_path):
    (finding,) = warnings_of(judged(tmp_path, [Rank(0).train().waits()], size=3))
    assert (finding["rule"], finding["metrics"]["cause"]) == ("stuck-gpu", "collective")


@pytest.mark.parametrize(
    ("lead", "host", "named"), [(200, "node", 1), (20, "node", 0), (200, "far", 0)]
)
def test_a_rank_that_died_just_before_the_rest(tmp_path, lead, host, named):
    ranks = [Rank(0).train(), (Rank(1), {"quiet": 0, "host": host}), Rank(2).train()]
    report = judged(tmp_path, ranks, quiet=lead * MS)
    assert [f["ranks"] for f in findings_of(report, "hang")] == [[1]] * named
    assert report["ending"]["rule"] == ("hang" if named else "abnormal-exit")


def aborted(rank, says_so):
    """Its wait returns after ten minutes, and it runs on into the next step."""
    job = Rank(rank).train()
    job.spend(600 * SECOND)
    if says_so:
        job.record(NCCL_CALL, ABORT, [0, 0xABC1, 0, 0, 0, 0, rank, 3])
    job.record(SYNC, 1, [0, 0], WAIT, duration=600 * SECOND)
    job.large_launch(WORK, MS)
    return job


@pytest.mark.parametrize("says_so", [True, False])
def test_a_watchdogs_abort_does_not_hide_the_hang(tmp_path, says_so):
    ranks = [aborted(0, says_so), (Rank(1), {"quiet": 601 * SECOND}), aborted(2, says_so)]
    report = judged(tmp_path, ranks, quiet=300 * MS)
    assert blame(report) == ("quiet", [1], 21, [GRADIENTS])
    assert report["findings"][0]["metrics"]["waited_ns"] == 600 * SECOND


def test_a_long_wait_that_the_late_rank_ended_is_no_hang(tmp_path):
    late = Rank(1)
    late.spend(600 * SECOND)
    report = judged(tmp_path, [aborted(0, False), late.train(), aborted(2, False)], quiet=300 * MS)
    assert status_of(report, "hang") == "clean"


@pytest.mark.parametrize(("recorded", "ranks"), [(True, [1]), (False, [])])
def test_children_of_one_slurm_task_are_separate_ranks(tmp_path, recorded, ranks):
    jobs = [Rank(rank, recorded=recorded) for rank in range(3)]
    jobs[0].finishes_step(), jobs[2].finishes_step()
    report = judged(tmp_path, [(job, {"pid": 70 + job.rank}) for job in jobs], rank=0, size=1)
    assert blame(report)[:2] == ("quiet", ranks)
    assert ("rank 1 " if recorded else "process 71 ") in report["verdict"]


@pytest.mark.parametrize(("later", "runs"), [(0, 1), (5 * SECOND, 2)])
def test_nodes_that_count_their_restarts_differently_are_one_run_if_they_overlap(
    tmp_path, later, runs
):
    ranks = [
        (Rank(n, size=2), {"host": f"n{n}", "attempt": n, "start": START + n * later})
        for n in (0, 1)
    ]
    report = judged(tmp_path, ranks, quiet=0, status=0)
    assert len(report["runs"]) == runs
    assert (status_of(report, "hang") == "clean") == (runs == 1)


def stepping(name, is_slow, in_graph=False, uuid=None):
    """One rank's CPU takes 20 ms more, for which the others spin in a collective."""
    job = Composer("timed")
    if uuid:
        job.use_gpu(0, uuid)
    if in_graph:
        job.record(GRAPH, 1, [8, 0, 0], 1)
        job.record(LAUNCH, 0, [8, job.kernel(name), 1, 1], 2, flags=1)
        job.record(GRAPH, 2, [8, 0, 77], 3)
        job.record(GRAPH, 3, [0, 88, 77], 3)
    for _ in range(60):
        job.spend(20 * MS * is_slow)
        job.large_launch(WORK, 10 * MS)
        if in_graph:
            job.call(GRAPH, 0, [0, 88, 0], GRADIENTS, 5000)
            job.run(MS + 20 * MS * (not is_slow), job.now)
        else:
            job.launch(GRADIENTS, gpu=MS + 20 * MS * (not is_slow), name=name)
        job.sync()
        job.step()
    return job


@pytest.mark.parametrize(
    "name",
    [
        NCCL,
        "multimem_all_reduce_kernel",
        "one_shot_all_reduce_kernel",
        "two_shot_all_reduce_kernel",
    ],
)
def test_waiting_in_any_librarys_collective_shows_the_straggler_and_its_line(tmp_path, name):
    report = judged(tmp_path, [stepping(name, rank == 2) for rank in range(4)], quiet=0, status=0)
    (finding,) = findings_of(report, "straggler")
    assert (finding["ranks"], finding["site"]["line"]) == ([2], WORK)


def test_a_reduction_within_one_gpu_is_no_collective(tmp_path):
    report = report_on(stepping("small_reduce_kernel", False).write(tmp_path / "job", status=0))
    assert "NCCL" not in report["verdict"]


def test_waits_inside_a_graph_cannot_clear_the_ranks(tmp_path):
    ranks = [stepping(NCCL, rank == 2, in_graph=True) for rank in range(4)]
    report = judged(tmp_path, ranks, quiet=0, status=0)
    (check,) = (check for check in report["checks"] if check["rule"] == "straggler")
    assert check["status"] == "unavailable"
    assert "KERNALIN_MODE=timeline" in check["reason"]

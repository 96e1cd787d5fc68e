"""The oom rule, on PyTorch's real allocator and on the bare stand-in driver."""

import pytest
from support import (
    MIB,
    PRELUDE,
    findings_of,
    foreign_libraries,
    kernalin,
    status_of,
    warnings_of,
)

CARD = {"STANDIN_MEMORY_MIB": 8000, "STANDIN_CONTEXT_MIB": 400}
SETTLE = "    mib(1).fill_(1); time.sleep(0.7)  # for a counter sample\n"
PINNED = """
    mib(4096)
    kept = torch.empty(8 << 20, dtype=torch.uint8, device="cuda")  # pins
"""


def failure(job, source, status=1, **variables):
    """The one warning, which must be the oom. The first screen must hold it."""
    job.python(PRELUDE + source, status=status, **CARD | variables)
    (finding,) = warnings_of(job.report())
    job.screen = kernalin("report", job.traces).stdout
    assert finding["rule"] == "oom"
    assert job.screen.count("\n") <= 24
    return finding


def test_capacity_names_the_owner_and_not_the_last_to_ask(warm_job):
    finding = failure(warm_job, """
    kept = [torch.empty(1000 << 20, dtype=torch.uint8, device="cuda") for _ in range(7)]  # owns
    mib(900)
    """)  # fmt: skip
    metrics = finding["metrics"]
    assert (finding["severity"], metrics["cause"], metrics["fatal"]) == (
        "critical",
        "capacity",
        True,
    )
    assert (metrics["request_bytes"], metrics["shortfall_bytes"]) == (900 * MIB, 300 * MIB)
    assert metrics["conf"] is None
    assert finding["site"]["line"] == warm_job.line("# owns")
    assert finding["asked_at"]["line"] == warm_job.line("# helper")
    (owner,) = (line["metrics"] for line in finding["lines"])
    assert (owner["live_bytes"], owner["blocks"]) == (7000 * MIB, 7)
    assert owner["mean_age_ns"] > 0
    assert "expandable_segments" in finding["wont_help"]


def test_a_model_too_large_to_build_is_not_told_to_shrink_its_batch(warm_job):
    source = '    [torch.nn.Linear(1 << 14, 1 << 14, device="cuda") for _ in range(9)]'
    advice = failure(warm_job, source)["advice"]
    assert ("shard" in advice, "batch" in advice) == (True, False)


def test_the_state_is_that_of_the_failure_and_not_of_the_exit(warm_job):
    finding = failure(warm_job, """
    kept = [mib(1000) for _ in range(7)]
    try:
        mib(900)
    finally:
        kept.clear()
        torch.cuda.empty_cache()
    """)  # fmt: skip
    assert finding["metrics"]["live_bytes"] == 7000 * MIB


def test_a_little_fragmentation_on_a_full_gpu_is_not_the_cause(warm_job):
    finding = failure(warm_job, """
    mib(400)
    kept = [mib(8)] + [mib(1000) for _ in range(7)]
    mib(420)
    """)  # fmt: skip
    assert finding["metrics"]["cause"] == "capacity"
    assert "a later one may still fail" in finding["advice"]
    assert "expandable_segments" not in finding["wont_help"]


def test_fragmentation_and_a_cure_that_works(warm_job):
    finding = failure(warm_job, PINNED + "    mib(4096)")
    assert finding["metrics"]["cause"] == "fragmentation"
    assert finding["site"]["line"] == warm_job.line("# pins")
    assert warm_job.screen.startswith("Out of memory through fragmentation")
    assert status_of(warm_job.report(), "fragmentation") == "found"
    conf = finding["metrics"]["conf"]
    warm_job.python(PRELUDE + PINNED + "    mib(4096)", PYTORCH_CUDA_ALLOC_CONF=conf, **CARD)


def test_a_setting_that_is_on_is_not_advised(warm_job):
    finding = failure(warm_job, """
    kept = [mib(5) for _ in range(1400)]
    del kept[::2]
    mib(2000)
    """, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")  # fmt: skip
    assert finding["metrics"]["cause"] == "fragmentation"
    assert "expandable_segments:True" not in finding["advice"].partition("in place of")[0]
    assert "already on" in finding["wont_help"]


def test_pending_frees_that_have_shaped_the_cache(warm_job):
    finding = failure(warm_job, """
    side, kept = torch.cuda.Stream(), []
    for _ in range(7):
        batch = torch.empty(1000 << 20, dtype=torch.uint8, device="cuda")  # waits
        batch.record_stream(side)
        del batch
    torch.cuda.synchronize()
    for _ in range(7):
        kept += [mib(600), mib(398)]
        del kept[-2]
        kept.append(mib(590))
    del kept[1::2]
    mib(3000)
    """, STANDIN_EVENT_LAG=100)  # fmt: skip
    assert finding["metrics"]["cause"] == "pending-frees"
    assert finding["site"]["line"] == warm_job.line("# waits")


def test_frees_that_a_capture_keeps_pending(warm_job):
    finding = failure(warm_job, """
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(9):
            torch.empty(1000 << 20, dtype=torch.uint8, device="cuda").record_stream(side)  # waits
    """)  # fmt: skip
    assert finding["metrics"]["cause"] == "pending-frees"
    assert finding["site"]["line"] == warm_job.line("# waits")


def test_graph_pools(warm_job):
    finding = failure(warm_job, """
    graphs = [torch.cuda.CUDAGraph() for _ in range(5)]
    for graph in graphs:
        with torch.cuda.graph(graph):
            torch.empty(1000 << 20, dtype=torch.uint8, device="cuda").fill_(1)  # captured
    mib(4000)
    """)  # fmt: skip
    assert finding["metrics"]["cause"] == "graph-pools"
    assert finding["site"]["line"] == warm_job.line("# captured")


def test_another_library_holds_the_memory(warm_job):
    source = foreign_libraries(warm_job, "libnccl_like.so") + SETTLE
    finding = failure(warm_job, source + '    take("libnccl_like.so", 5000); mib(4000)')
    assert finding["metrics"]["cause"] == "other-library"
    assert "NCCL held 4.88 GiB" in finding["title"]
    assert finding["site"]["line"] == warm_job.line("# takes")


def test_a_library_is_refused_beside_idle_cache(warm_job):
    source = foreign_libraries(warm_job, "libnccl_like.so") + SETTLE
    finding = failure(warm_job, source + '    mib(7000); assert take("libnccl_like.so", 4000)')
    assert finding["metrics"]["cause"] == "other-library"
    assert "empty_cache()" in finding["advice"]
    cured = '    mib(7000); torch.cuda.empty_cache(); assert take("libnccl_like.so", 4000)'
    warm_job.python(PRELUDE + source + cured, **CARD)


@pytest.mark.parametrize(
    ("variables", "evidence"),
    [
        pytest.param({}, "measured", id="counters"),
        pytest.param({"STANDIN_PID": 1}, "estimated", id="in a container"),
        pytest.param({"KERNALIN_NVML": "off"}, "estimated", id="no counters"),
        pytest.param({"STANDIN_NVML": 0}, "estimated", id="PyTorch dies in its error message"),
    ],
)
def test_another_process_holds_the_memory(warm_job, variables, evidence):
    finding = failure(warm_job, SETTLE + "    mib(3000)", STANDIN_NEIGHBOUR_MIB=5000, **variables)
    assert (finding["metrics"]["cause"], finding["evidence"]) == ("other-process", evidence)


def test_under_a_memory_fraction_nobody_else_is_to_blame(warm_job):
    finding = failure(warm_job, """
    torch.cuda.set_per_process_memory_fraction(0.125)
    kept = mib(900), mib(200)
    """, STANDIN_NEIGHBOUR_MIB=5000)  # fmt: skip
    assert (finding["metrics"]["cause"], finding["metrics"]["limit_bytes"]) == (
        "capacity",
        1000 * MIB,
    )


CAUGHT = """
    with contextlib.suppress(torch.cuda.OutOfMemoryError):
        mib(9000)
"""


def test_one_that_is_caught_but_ends_the_work_is_a_warning(warm_job):
    finding = failure(warm_job, CAUGHT, status=0)
    assert (finding["severity"], finding["metrics"]["fatal"]) == ("warning", False)


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_one_that_is_survived_is_not(warm_job, ending):
    source = CAUGHT + f"    [mib(10).fill_(1).numel() for _ in range(100)]; {ending}"
    report = warm_job.python(PRELUDE + source, status=None, **CARD).report()
    (finding,) = findings_of(report, "oom")
    assert (finding["severity"], finding["metrics"]["fatal"]) == ("info", False)


def test_a_flush_that_succeeds_is_no_oom(warm_job):
    warm_job.python(PRELUDE + "    mib(5000); mib(6000)", **CARD)
    assert status_of(warm_job.report(), "oom") == "clean"


@pytest.mark.parametrize(("neighbour", "cause"), [(0, "capacity"), (4000, "other-process")])
def test_a_plain_cuda_program(job, neighbour, cause):
    job.python(f"""
        import cu, time
        cu.use_device()
        cu.alloc({7000 - neighbour} << 20)  # owns
        time.sleep(0.7)
        assert cu.alloc(1000 << 20)
    """, status=1, STANDIN_NEIGHBOUR_MIB=neighbour, **CARD)  # fmt: skip
    (finding,) = warnings_of(job.report())
    assert (finding["metrics"]["cause"], finding["metrics"]["shortfall_bytes"]) == (
        cause,
        400 * MIB,
    )
    assert finding["lines"][0]["metrics"]["live_bytes"] == (7000 - neighbour) * MIB

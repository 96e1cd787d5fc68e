"""Flight mode's timed samples, on the stand-in driver. Its events fail as the real driver's do."""

import statistics

import pytest
from support import kernalin

START = """
    import ctypes, cu, threading, time
    cu.use_device()
    small, large = cu.kernel("small"), cu.kernel("large")
"""


def timings_of(job, kernel=None):
    return [e for e in job.events("timing") if kernel in (None, e.get("kernel"))]


def test_long_kernels_are_timed_most_and_rightly(job):
    job.python(START + """
    for _ in range(60):
        for _ in range(4):
            cu.launcher(large, 50_000)()  # large
        for _ in range(100):
            cu.launch(small)
        cu.cuCtxSynchronize()
    """, STANDIN_TIMED=1)  # fmt: skip
    large, small = timings_of(job, "large"), timings_of(job, "small")
    assert 20 < len(large) < 120
    assert 2 <= len(small) < 40
    assert {(e["site"]["line"], e["grid"][0]) for e in large} == {(job.line("# large"), 50_000)}
    assert statistics.median(e["elapsed_ns"] for e in large) == pytest.approx(504_000, rel=0.02)
    assert any(e.get("queued") for e in large)
    assert job.process()["counts"]["syncs"] == 60


def test_shapes_that_never_repeat_are_rationed(job):
    job.python(
        START + "    for blocks in range(1, 200_000): cu.launch(small, blocks)", STANDIN_EVENTS=1
    )
    assert 2000 < job.process()["counts"]["timings"] < 10_000


def test_graphs_and_large_copies_are_timed(job):
    job.python(START + """
    cu.cuStreamBeginCapture_v2(0x50, 0)
    cu.launch(large, stream=0x50)
    graph = ctypes.c_uint64()
    cu.cuStreamEndCapture(0x50, ctypes.byref(graph))
    buffer = cu.alloc(1 << 21)
    for _ in range(200):
        cu.cuGraphLaunch(graph, 0)
        cu.cuMemcpyAsync(buffer, buffer + (1 << 20), 1 << 20, 0)
        cu.cuMemcpyAsync(buffer, buffer + 64, 64, 0)
    """, STANDIN_EVENTS=1)  # fmt: skip
    assert {(e["op"], e.get("bytes")) for e in timings_of(job)} == {
        ("graph", None),
        ("copy", 1 << 20),
    }


def test_no_capture_on_any_thread_is_disturbed(job):
    job.python(START + """
    def launch_elsewhere():
        cu.use_device()
        for blocks in range(1, 60_000):
            cu.launch(small, blocks, stream=0x60)
    other = threading.Thread(target=launch_elsewhere)
    other.start()
    results, graph = set(), ctypes.c_uint64()
    while other.is_alive():
        results.add(cu.cuStreamBeginCapture_v2(0x50, 0))
        results.add(cu.launch(large, stream=0x50))
        results.add(cu.cuStreamEndCapture(0x50, ctypes.byref(graph)))
        time.sleep(0)
    mode = ctypes.c_int(0)
    for blocks in range(1, 99):
        cu.launch(small, blocks)
    cu.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    print(results, mode.value)
    """, STANDIN_EVENTS=1)  # fmt: skip
    assert job.stdout == "{0} 0\n"
    assert {e["kernel"] for e in timings_of(job)} == {"small"}


def test_events_are_not_used_after_their_context_has_ended(job):
    job.python(START + """
    for round in range(3):
        for blocks in range(1, 100):
            cu.launch(small, 1000 * round + blocks)
        cu.cuDevicePrimaryCtxReset_v2(0)
    """, STANDIN_EVENTS=1)  # fmt: skip
    assert {e["grid"][0] // 1000 for e in timings_of(job)} == {0, 1, 2}


def test_it_can_be_turned_off(job):
    job.python(
        START + "    for blocks in range(1, 500): cu.launch(small, blocks)",
        STANDIN_EVENTS=1,
        KERNALIN_TIMING="off",
    )
    assert job.process()["counts"]["timings"] == 0


def test_a_recorded_job_gets_its_kernels_ranked(job):
    job.python(START + """
    for _ in range(200):
        cu.launcher(large, 300_000)()  # large
        cu.launch(small, blocks=100_000)
        cu.cuCtxSynchronize()
    """, STANDIN_TIMED=1)  # fmt: skip
    time = job.process()["devices"][0]["time"]
    assert time["basis"] == "timed-kernels"
    assert [(k["name"], k["share"]) for k in time["kernels"]] == [
        ("large", pytest.approx(0.75, abs=0.03)),
        ("small", pytest.approx(0.25, abs=0.03)),
    ]
    assert (
        f"large at job.py:{job.line('# large')}" in kernalin("report", "--all", job.traces).stdout
    )

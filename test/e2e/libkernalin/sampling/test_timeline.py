"""Timeline mode, on a stand-in for CUPTI."""

import os

import pytest
from support import BUILD, STANDIN, STANDIN_CUPTI, Job, kernalin, report_on

CLIENT = BUILD / "hosts/libcupti_client.so"
START = f"""
    import ctypes, cu, sys, threading, time
    cu.use_device()
    work = cu.kernel("work")
    def steps(count):
        for _ in range(count):
            for _ in range(5):
                cu.launcher(work, 10_000)()  # launches
            cu.cuCtxSynchronize()
    def load_client():
        return ctypes.CDLL("{CLIENT}")
"""
UNTIL_TOLD = """
    reader = threading.Thread(target=sys.stdin.readline)
    reader.start()
    steps(1)
    print("running", flush=True)
    while reader.is_alive():
        steps(1)
        time.sleep(0.001)
"""


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path, STANDIN_CUPTI)
    yield job
    job.stop()


def marks_of(job):
    return [(e["op"], e["name"]) for e in job.events("mark")]


def start_waiting(job, source="", **variables):
    process = job.start(*job.script(START + source + UNTIL_TOLD), **variables)
    assert process.stdout.readline() == "running\n"
    return process


def test_every_run_is_joined_to_its_call_and_line(job):
    job.python(START + """
    cu.cuStreamBeginCapture_v2(0x50, 0)
    for name in ("first_node", "second_node"):
        cu.launch(cu.kernel(name), blocks=5000, stream=0x50)
    graph, host = ctypes.c_uint64(), ctypes.create_string_buffer(1 << 20)
    cu.cuStreamEndCapture(0x50, ctypes.byref(graph))
    buffer = cu.alloc(1 << 20)
    for _ in range(50):
        cu.bound("cuGraphLaunch", graph, 0)()  # replays
        cu.bound("cuMemcpyAsync", buffer, ctypes.addressof(host), 1 << 20, 0)()  # copies
        steps(1)
    """, KERNALIN_MODE="timeline")  # fmt: skip
    events = job.events()
    calls = {e["correlation"]: e for e in events if e["kind"] != "activity" and "correlation" in e}
    runs = [e for e in events if e["kind"] == "activity"]
    assert len(runs) == 50 * 8
    for run in runs:
        call = calls[run["correlation"]]
        synced_ns = next(e["ns"] for e in events if e["kind"] == "sync" and e["ns"] > call["ns"])
        assert call["ns"] - call["duration_ns"] - 50_000 < run["start_ns"] < synced_ns + 50_000
    assert {(e["direction"], e["pageable"]) for e in runs if e["op"] == "copy"} == {
        ("to_device", True)
    }

    process = job.process()
    device = process["devices"][0]
    assert (device["gpu_time_evidence"], process["counts"]["timings"]) == ("measured", 0)
    assert device["gpu_busy_ns"] == pytest.approx(sum(e["gpu_ns"] for e in runs), rel=1e-3)
    assert {k["name"]: k["site"]["line"] for k in device["time"]["kernels"]} == {
        "work": job.line("# launches"),
        "[copy to device]": job.line("# copies"),
        "first_node": job.line("# replays"),
        "second_node": job.line("# replays"),
    }
    assert job.stderr == ""


def test_more_runs_than_the_decoder_holds_at_once(job):
    job.python(START + """
    cu.cuStreamBeginCapture_v2(0x50, 0)
    for _ in range(1000):
        cu.launch(work, blocks=300, stream=0x50)
    graph = ctypes.c_uint64()
    cu.cuStreamEndCapture(0x50, ctypes.byref(graph))
    for _ in range(300):
        cu.bound("cuGraphLaunch", graph, 0)()  # replays
        cu.cuCtxSynchronize()
    """, KERNALIN_MODE="timeline")  # fmt: skip
    process = job.process()
    (line,) = process["devices"][0]["time"]["lines"]
    assert process["counts"]["activities"] + process["lost_events"] >= 300_000
    assert line["site"]["line"] == job.line("# replays")
    assert process["devices"][0]["gpu_busy_ns"] == pytest.approx(
        4000 * process["counts"]["activities"], rel=0.01
    )


@pytest.mark.parametrize("mode", ["flight", "timeline"])
def test_the_report_owns_up_to_cuptis_cost(job, mode):
    job.python(START + """
    for _ in range(12):
        steps(1)
        time.sleep(0.1)
    """, KERNALIN_MODE=mode)  # fmt: skip
    words = " ".join(kernalin("report", job.traces).stdout.split())
    assert (
        "; recording, not counting CUPTI, cost" if mode == "timeline" else "; recording cost"
    ) in words


def test_flight_mode_leaves_cupti_unloaded(job):
    job.python(START + "    steps(3); print('libcupti' in open('/proc/self/maps').read())")
    assert job.stdout == "False\n"


@pytest.mark.parametrize("subscribes", [0, 1])
@pytest.mark.parametrize("mode", ["flight", "timeline"])
def test_another_tool_sees_every_kernel(job, mode, subscribes):
    job.python(START + f"""
    steps(20)
    client = load_client()
    started = client.start_profiling({subscribes})
    steps(30)
    print(started, client.stop_profiling())
    """, KERNALIN_MODE=mode)  # fmt: skip
    process = job.process()
    assert job.stdout == "0 150\n"
    assert (process["counts"]["launches"], process["counts"]["activities"]) == (
        250,
        100 * (mode == "timeline"),
    )
    if mode == "timeline":
        assert marks_of(job) == [("timeline_begin", None), ("timeline_end", "another tool")]
        assert "another tool" in process["notes"][0]
        assert process["devices"][0]["gpu_time_evidence"] != "measured"


@pytest.mark.parametrize("mode", ["flight", "timeline"])
def test_torch_profiler_sees_every_kernel(torch_job, with_cupti, mode):
    torch_job.python("""
        import torch
        from torch.profiler import ProfilerActivity, profile
        weights = torch.ones(1 << 20, device="cuda", requires_grad=True)
        def steps(count):
            for _ in range(count):
                torch.tanh(weights).sum().backward()
                weights.grad = None
            torch.cuda.synchronize()
        steps(10)
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            steps(5)
        profiler.export_chrome_trace("profile.json")
    """, KERNALIN_MODE=mode, **with_cupti)  # fmt: skip
    counts = torch_job.process()["counts"]
    (profiled,) = report_on(torch_job.folder / "profile.json")["processes"]
    assert (counts["launches"], profiled["counts"]["activities"]) == (1 + 15 * 4, 5 * 4)
    assert counts["activities"] == (1 + 10 * 4 if mode == "timeline" else 0)


def test_a_tool_that_looks_cupti_up_is_given_it(job):
    job.python(START + """
    steps(2)
    print(ctypes.CDLL("libcupti.so.13").cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), None, None))
    """, KERNALIN_MODE="timeline")  # fmt: skip
    assert job.stdout == "0\n"


def test_a_probe_for_cupti_does_not_find_our_hooks(job):
    job.python("import ctypes; print(hasattr(ctypes.CDLL(None), 'cuptiSubscribe'))")
    assert job.stdout == "False\n"


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"STANDIN_CUPTI_TAKEN": 1}, "another tool"),
        ({"STANDIN_CUPTI_VERSION": 18}, "CUDA 12 or later"),
        ({"LD_LIBRARY_PATH": STANDIN["LD_LIBRARY_PATH"]}, "no libcupti"),
    ],
)
def test_where_it_cannot_start_the_job_is_told_and_recorded(job, setting, cause):
    if "LD_LIBRARY_PATH" in setting and os.path.exists("/usr/local/cuda"):
        cause = "no timeline mode"  # a real CUPTI may be found, and fail on the stand-in
    job.python(START + "    steps(2)", KERNALIN_MODE="timeline", **setting)
    process = job.process()
    assert (job.stderr.count("\n"), cause in job.stderr, cause in process["notes"][0]) == (
        1,
        True,
        True,
    )
    assert (process["counts"]["launches"], process["counts"]["activities"]) == (10, 0)


@pytest.mark.parametrize(("release", "runs"), [("11.8", 0), ("12", 10)])
def test_the_cuptis_of_cuda_11_8_and_12_0_are_told_apart_though_they_give_one_version(
    job, release, runs
):
    maps = f"\n    import ctypes; ctypes.CDLL('{BUILD}/standin/old/libcupti.so.{release}')"
    job.python(maps + START + "    steps(2)", KERNALIN_MODE="timeline", STANDIN_CUPTI_VERSION=18)
    assert job.process()["counts"]["activities"] == runs
    assert ("CUDA 12 or later" in job.stderr) == (runs == 0)


@pytest.mark.parametrize("staging", ["auto", "memory"])
def test_a_running_job_is_switched_and_comes_back(job, staging):
    process = start_waiting(job, KERNALIN_STAGING=staging)
    output = kernalin("timeline", "--seconds", "1.5", job.traces).stdout
    assert f"Process {process.pid} is in timeline mode" in output
    assert "some cost stays" in output
    job.wait_for(lambda: len(marks_of(job)) == 2)
    assert marks_of(job) == [("timeline_begin", None), ("timeline_end", "its time was up")]
    ended_ns = job.events("mark")[-1]["ns"]
    job.wait_for(lambda: any(e["ns"] > ended_ns for e in job.events("timing")))
    job.finish(process)
    assert job.process()["devices"][0]["time"]["basis"] == "timeline"


REPLAYS = """
    def replay():
        while True:
            cu.cuGraphLaunch(0, 0)
    threading.Thread(target=replay, daemon=True).start()
"""


@pytest.mark.parametrize("launch_us", [2_000, 500_000])
def test_a_switch_ends_between_another_threads_graph_launches(job, launch_us):
    process = start_waiting(job, REPLAYS, STANDIN_GRAPH_LAUNCH_US=launch_us)
    kernalin("timeline", "--seconds", "0.1", job.traces)
    job.wait_for(lambda: len(marks_of(job)) == 2)
    assert job.finish(process).stderr == ""


@pytest.mark.parametrize("launch_us", [2_000, 1_000_000_000])
@pytest.mark.parametrize("ending", ["exit", "another tool"])
def test_cupti_is_given_up_while_another_thread_launches_a_graph(job, ending, launch_us):
    takes = "    load_client().start_profiling(1)" * (ending == "another tool")
    source = START + "    steps(1)" + REPLAYS + "    time.sleep(0.05)\n" + takes
    job.python(source, KERNALIN_MODE="timeline", STANDIN_GRAPH_LAUNCH_US=launch_us)
    assert marks_of(job) == [("timeline_begin", None), ("timeline_end", ending)]


def test_a_switch_that_cannot_end_says_so_and_the_job_runs_on(job):
    process = start_waiting(job, REPLAYS, STANDIN_GRAPH_LAUNCH_US=1_000_000_000)
    output = kernalin("timeline", "--seconds", "0.1", job.traces).stdout
    assert ("leaves timeline mode when" in output, "Back in flight" in output) == (True, False)
    assert job.finish(process).stderr == ""


@pytest.mark.parametrize(
    ("source", "setting", "cause"),
    [
        ("", {"KERNALIN_MODE": "timeline"}, "already"),
        ("    load_client().start_profiling(0)\n", {}, "another tool"),
    ],
)
def test_a_switch_that_cannot_be_made_says_why(job, source, setting, cause):
    start_waiting(job, source, **setting)
    assert cause in kernalin("timeline", job.traces, status=2).stderr


def test_only_the_owner_can_switch(job):
    process = start_waiting(job)
    job.files[0].chmod(0o666)
    assert "other users can write" in kernalin("timeline", job.traces, status=2).stderr
    if os.geteuid() == 0:
        os.chown(job.files[0], 12345, -1)
        assert "only the user who runs" in kernalin("timeline", job.traces, status=2).stderr
    job.finish(process)
    assert marks_of(job) == []
    assert "no job is running" in kernalin("timeline", job.traces, status=2).stderr
    assert "--seconds" in kernalin("timeline", "--seconds", "nan", job.traces, status=2).stderr


def test_a_forked_child_leaves_cupti_alone(job):
    job.python(START + """
    import os
    steps(2)
    if os.fork() == 0:
        sys.exit(7)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
    steps(2)
    """, KERNALIN_MODE="timeline")  # fmt: skip
    assert (job.stdout, job.process()["counts"]["activities"]) == ("7\n", 20)


@pytest.mark.parametrize("mode", ["flight", "timeline"])
def test_nobody_attaches_cupti_while_nvml_starts(job, mode):
    source = START + "    load_client().start_profiling(1)"
    job.python(source, KERNALIN_MODE=mode, STANDIN_NVML_START_US=400_000)
    assert job.stderr == ""

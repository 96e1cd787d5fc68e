"""GPU times against CUPTI's, and timeline mode. Needs the GPU to itself; `-s` shows the figures."""

import json
import sys

import pytest
from support import BUILD, ROOT, Job, kernalin, report_on

WORKLOADS = ["tiny_ops", "gpt2_train", "resnet_train", "llama_decode", "graph_replay"]
JOBS = ROOT / "test/gpu/jobs"
GRAPHS_UNTIL_TOLD = """
    import sys, threading, torch
    reader = threading.Thread(target=sys.stdin.readline)
    reader.start()
    total, steps = torch.zeros(1 << 20, device="cuda"), 0
    total.add_(0)
    print("running", flush=True)
    while reader.is_alive():
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            total.add_(1)
        for _ in range(500):
            graph.replay()  # replays
            total.sub_(1)  # launches
        total.add_(1)
        steps += 1
    print(total.eq(steps).all().item())
"""


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """Gives the flight recorder's device and the job's own figures. Each job runs once."""
    results = {}

    def measure(name):
        if name not in results:
            job = Job(tmp_path_factory.mktemp(name))
            job.run(sys.executable, JOBS / "timed.py", name, "seen.json")
            (process,) = report_on(job.folder / "before-profiling")["processes"]
            seen = json.loads((job.folder / "seen.json").read_text())
            results[name] = process["devices"][0], seen
        return results[name]

    return measure


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_busy_share_is_within_five_points_of_cuptis(measured, name):
    device, seen = measured(name)
    truth = min(sum(seen["work_ms"].values()) / seen["step_ms"], 1)
    print(f"{name}: busy {device['gpu_busy_share']:.1%}, by CUPTI {truth:.1%}")
    assert device["time"]["basis"] == "timed-kernels"
    assert device["gpu_busy_share"] == pytest.approx(truth, abs=0.05)


@pytest.mark.parametrize("name", ["gpt2_train", "resnet_train"])
def test_the_top_five_kernels_are_cuptis(measured, name):
    device, seen = measured(name)
    total_ms = sum(seen["work_ms"].values())
    kernels = [(n, ms) for n, ms in seen["work_ms"].items() if not n.startswith("Mem")]
    truth = {n: ms / total_ms for n, ms in sorted(kernels, key=lambda pair: -pair[1])[:5]}
    ours = [k for k in device["time"]["kernels"] if not k["name"].startswith("[")][:5]
    for kernel in ours:
        print(f"{kernel['share']:.1%} {truth.get(kernel['signature'], 0):.1%} {kernel['name']}")
    assert {k["signature"]: k["share"] for k in ours} == pytest.approx(truth, abs=0.03)


@pytest.mark.parametrize("name", WORKLOADS)
def test_timeline_mode_joins_every_run_and_then_lets_torch_profiler_see_all(gpu_job, name):
    command = (sys.executable, JOBS / "witnessed.py", name, "seen.json")
    gpu_job.run(*command, KERNALIN_MODE="timeline")
    seen = json.loads((gpu_job.folder / "seen.json").read_text())
    events = gpu_job.events()
    calls = {e["correlation"]: e for e in events if e["kind"] != "activity" and "correlation" in e}
    runs = [e for e in events if e["kind"] == "activity"]
    yielded = next(index for index, e in enumerate(events) if e["op"] == "timeline_end")
    ran = [e for e in events[:yielded] if e["kind"] == "launch" and not e.get("captured")]
    assert ran
    assert {e["correlation"] for e in ran} <= {run["correlation"] for run in runs}
    for run in (run for run in runs if run["op"] == "kernel"):
        call = calls[run["correlation"]]
        assert call["kind"] == "graph" or call["grid"] == run["grid"]
        assert run["start_ns"] > call["ns"] - call["duration_ns"] - 20_000

    *_, start, end = (index for index, e in enumerate(events) if e["op"] == "empty_cache")
    launches = [e for e in events[start:end] if e["kind"] == "launch" and not e["result"]]
    assert len(launches) == len(seen["kernels"])
    assert seen["graph_kernels"] == 500 * seen["graph_launches"]
    assert gpu_job.process()["lost_events"] == 0


def test_a_job_that_captures_graphs_is_switched_twice_and_computes_the_same(gpu_job):
    process = gpu_job.start(*gpu_job.script(GRAPHS_UNTIL_TOLD))
    assert process.stdout.readline() == "running\n"
    for _ in range(2):
        kernalin("timeline", "--seconds", "1", gpu_job.traces)
    assert gpu_job.finish(process).stdout == "True\n"
    lines = {line["site"]["line"] for line in gpu_job.process()["devices"][0]["time"]["lines"]}
    assert {gpu_job.line("# replays"), gpu_job.line("# launches")} <= lines


def test_timing_disturbs_no_capture_on_another_thread(gpu_job):
    gpu_job.python("""
        import threading, torch
        data, other = torch.zeros(2, 1 << 24, device="cuda")
        def launch():
            with torch.cuda.stream(torch.cuda.Stream()):
                for size in range(1, 200_000):
                    other[: 64 * size].add_(1)
        data.add_(0)
        thread = threading.Thread(target=launch)
        thread.start()
        captures = 0
        with torch.cuda.stream(torch.cuda.Stream()):
            while thread.is_alive():
                graph = torch.cuda.CUDAGraph()
                graph.capture_begin()
                data.add_(1)
                graph.capture_end()
                graph.replay()
                captures += 1
            print(data.eq(captures).all().item())
    """)
    assert (gpu_job.stdout, gpu_job.process()["counts"]["timings"] > 0) == ("True\n", True)


def test_timeline_mode_finds_cupti_for_a_cuda_program(gpu_job):
    gpu_job.run(BUILD / "samples/launch_overhead", KERNALIN_MODE="timeline")
    process = gpu_job.process()
    assert process["counts"]["activities"] == process["counts"]["launches"] > 0
    assert process["devices"][0]["gpu_time_evidence"] == "measured"


def test_a_library_may_initialize_the_driver_again_once_cupti_is_attached(gpu_job):
    gpu_job.run(BUILD / "samples/tensor_cores_unused_fixed", KERNALIN_MODE="timeline")
    assert gpu_job.process()["counts"]["activities"] >= 200

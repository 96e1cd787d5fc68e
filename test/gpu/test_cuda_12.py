"""The CUPTIs of CUDA 12, mapped by the job. CUPTI12 names them, with colons between."""

import ctypes
import os
import re
from pathlib import Path

import pytest
from support import BUILD, HOSTS, kernalin, warnings_of

pytestmark = pytest.mark.parametrize(
    "cupti", [path for path in os.environ.get("CUPTI12", "").split(":") if path]
)
SWITCHES = 3
START = """
    import ctypes, sys, threading
    ctypes.CDLL(sys.argv[1])
    import cu
    assert cu.cuInit(0) == 0
    cu.use_device()
    code = b".version 7.0\\n.target sm_80\\n.address_size 64\\n.visible .entry idle() { ret; }"
    kernel = cu.made_by("cuModuleGetFunction", cu.made_by("cuModuleLoadData", code), b"idle")
    stream = cu.made_by("cuStreamCreate", 1)
    def make_graph():
        graph = ctypes.c_uint64()
        assert cu.cuStreamBeginCapture_v2(stream, 0) == 0
        for _ in range(4):
            assert cu.launch(kernel, blocks=5, stream=stream) == 0
        assert cu.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
        return cu.made_by("cuGraphInstantiateWithFlags", graph, 0)
"""


def test_timeline_mode_joins_every_run_to_its_call(gpu_job, cupti):
    gpu_job.python(START + """
    data, graph = cu.alloc(2 << 20), make_graph()
    for _ in range(100):
        assert cu.launch(kernel, blocks=3) == 0
        assert cu.cuMemsetD8Async(data, 1, 1 << 20, 0) == 0
        assert cu.cuMemcpyAsync(data + (1 << 20), data, 1 << 20, 0) == 0
        assert cu.cuGraphLaunch(graph, stream) == 0
    assert cu.cuCtxSynchronize() == 0
    print(len({row.split()[-1] for row in open("/proc/self/maps") if "libcupti" in row}))
    """, cupti, KERNALIN_MODE="timeline", PYTHONPATH=HOSTS)  # fmt: skip
    assert (gpu_job.stdout, gpu_job.stderr) == ("1\n", "")
    events = gpu_job.events()
    work = [
        e for e in events if e["kind"] in ("launch", "memset", "copy") and not e.get("captured")
    ]
    replays = [e for e in events if (e["kind"], e["op"]) == ("graph", "launch")]
    calls = {e["correlation"]: e for e in work + replays}
    runs = [e for e in events if e["kind"] == "activity"]
    assert len(calls) == 400
    expected = [e["correlation"] for e in work + 4 * replays]
    assert sorted(run["correlation"] for run in runs) == sorted(expected)
    for run in runs:
        call = calls[run["correlation"]]
        size = "grid" if run["op"] == "kernel" else "bytes"
        assert run[size] == ([5, 1, 1] if call["kind"] == "graph" else call[size])
        assert call["ns"] - call["duration_ns"] - 20_000 < run["start_ns"] < events[-1]["ns"]


def test_a_job_with_graphs_from_before_and_between_is_switched_again_and_again(gpu_job, cupti):
    command = gpu_job.script(START + """
    reader = threading.Thread(target=sys.stdin.readline)
    reader.start()
    first = make_graph()
    assert cu.cuGraphLaunch(first, stream) == cu.cuCtxSynchronize() == 0
    print("running", flush=True)
    while reader.is_alive():
        latest = make_graph()
        for _ in range(200):
            assert cu.cuGraphLaunch(first, stream) == cu.cuGraphLaunch(latest, stream) == 0
            assert cu.cuStreamSynchronize(stream) == 0
    print(first)
    """)  # fmt: skip
    process = gpu_job.start(*command, cupti, PYTHONPATH=HOSTS)
    assert process.stdout.readline() == "running\n"
    for _ in range(SWITCHES):
        kernalin("timeline", "--seconds", "0.1", gpu_job.traces)
    first = int(gpu_job.finish(process).stdout)
    ends = re.findall(r"([\d.]+) mark.timeline_end", kernalin("dump", gpu_job.traces).stdout)
    assert len(ends) == SWITCHES
    for end in map(float, ends):
        events = gpu_job.events(None, "--from", f"{end - 0.1}s", "--to", f"{end + 0.3}s")
        ran = {e["correlation"] for e in events if e["kind"] == "activity"}
        graphs = [e for e in events if e["kind"] == "graph" and e.get("correlation") in ran]
        assert {e["executable"] for e in graphs} > {first}


def test_counters_mode_names_the_fault_or_the_cupti_that_it_needs(gpu_job, cupti):
    preload = f"{BUILD}/libkernalin.so:{cupti}"
    gpu_job.run(BUILD / "samples/uncoalesced_access", KERNALIN_MODE="counters", preload=preload)
    rules = [finding["rule"] for finding in warnings_of(gpu_job.report())]
    driver = ctypes.c_int()
    assert ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(driver)) == 0
    if b"cuptiRangeProfilerEnable" not in Path(cupti).read_bytes():
        assert (rules, "CUDA 12.6.2 or later" in gpu_job.stderr) == ([], True)
    elif driver.value >= 13000:
        assert (rules, "built for the driver's CUDA" in gpu_job.stderr) == ([], True)
    else:
        assert (rules, gpu_job.stderr) == (["uncoalesced-access"], "")

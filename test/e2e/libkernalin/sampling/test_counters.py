"""Counters mode in the recorder, on the stand-in CUPTI, whose every kernel streams through DRAM."""

import collections

import pytest
from support import BUILD, MIB, STANDIN_CUPTI, findings_of, status_of

COUNTERS = STANDIN_CUPTI | {"KERNALIN_MODE": "counters"}
SETUP = """
    import ctypes, os, threading, time, cu
    cu.use_device()
    cupti = ctypes.CDLL("libcupti.so.13")
    cupti.standin_monitor_is_held.restype = ctypes.c_bool
    heavy, light = cu.kernel("heavy"), cu.kernel("light")
    def loop(count, *launches):
        for _ in range(count):
            for launch in launches:
                assert launch() == 0  # launches
            cu.cuCtxSynchronize()
"""
LOOP = SETUP + "    loop(40, cu.launcher(heavy, 100_000), cu.launcher(light))\n"


def kernels_of(job):
    return {kernel["name"]: kernel for kernel in job.process()["devices"][0]["kernels"]}


def measured(job):
    """How many launches of each kernel."""
    launches = {e["launch"]: e["kernel"] for e in job.events("counter") if "value" in e}
    return collections.Counter(launches.values())


def test_the_heavy_kernel_is_measured_a_few_times_and_the_monitor_given_back(job):
    job.python(LOOP + "    print(cupti.standin_monitor_is_held())", **COUNTERS)
    assert (job.stdout, job.stderr) == ("False\n", "")
    assert job.process()["counts"]["launches"] == 80
    assert measured(job)["heavy"] == 5  # twice for two groups, and once patched
    heavy = kernels_of(job)["heavy"]
    assert (heavy["limiter"], heavy["roof_share"]) == ("dram", 0.9)
    assert (heavy["counters"]["ns"], heavy["site"]["line"]) == (1_001_000, job.line("# launches"))
    assert None not in heavy["counters"].values()
    assert kernels_of(job)["light"]["withheld"] == "too-short"
    assert status_of(job.report(), "bank-conflicts") == "clean"


def test_waste_is_given_to_the_lines_of_a_kernel_that_has_a_line_table(job):
    source = """
    cupti.standin_load_lined_module()
    loop(40, cu.launcher(cu.kernel("lined"), 100_000), cu.launcher(heavy, 100_000))
    print(cupti.standin_sass_is_enabled() & 1)"""
    assert job.python(SETUP + source, **COUNTERS).stdout == "0\n"
    lines = [event for event in job.events("counter") if event["op"].endswith("_line")]
    assert [(event["kernel"], event["source_line"], event["share"]) for event in lines] == [
        ("lined", "lined.cu:12", 0.75),
        ("lined", "sm_32_intrinsics.hpp:99", 0.25),
    ]


def test_what_needs_two_passes_is_left_out(job):
    job.python(LOOP, **COUNTERS, STANDIN_PASS_METRICS=8)
    counters = kernels_of(job)["heavy"]["counters"]
    assert (counters["load_bytes"], counters["dram_share"]) == (None, 0.9)
    assert status_of(job.report(), "uncoalesced-access") == "unavailable"


@pytest.mark.parametrize(
    ("variables", "fix"),
    [
        ({"STANDIN_COUNTERS_REFUSED": 35}, "NVreg_RestrictProfilingToAdminUsers=0"),
        ({"STANDIN_COUNTERS_REFUSED": 26}, "dcgmi profile --pause"),
        ({"STANDIN_COUNTERS_REFUSED": 43}, "error 43"),
        ({"STANDIN_PASS_METRICS": 0}, "error 27"),
    ],
)
def test_a_refusal_is_explained_once_and_the_rest_is_recorded(job, variables, fix):
    job.python(LOOP, **COUNTERS, **variables)
    (line,) = job.stderr.splitlines()
    report = job.report()
    checks = {check["rule"]: check for check in report["checks"]}
    assert fix in line
    assert fix in checks["bank-conflicts"]["reason"]
    assert checks["bank-conflicts"]["status"] == "unavailable"
    assert report["processes"][0]["counts"]["activities"] >= 78


def test_without_cupti_it_falls_back_to_flight_mode(job):
    job.python(LOOP, **COUNTERS, STANDIN_CUPTI_TAKEN=1)
    (line,) = job.stderr.splitlines()
    assert "another tool is using CUPTI" in line
    assert job.process()["counts"]["timings"] > 0


def test_the_time_allowed_is_kept_to(job):
    source = LOOP + "    print(cupti.standin_monitor_is_held())"
    job.python(source, **COUNTERS, KERNALIN_COUNTER_SECONDS=0.5, STANDIN_SWITCH_MS=600)
    assert (job.stdout, measured(job)) == ("False\n", {"heavy": 1})
    assert "KERNALIN_COUNTER_SECONDS" in job.process()["notes"][0]
    assert job.process()["held_ns"] >= 0.6e9


def test_collectives_captures_and_graphs_are_left_alone(job):
    source = SETUP + """
    reduce = cu.launcher(cu.kernel("ncclDevKernel_AllReduce"), 100_000)
    node = cu.kernel("node")
    for _ in range(20):
        cu.cuStreamBeginCapture_v2(7, 0)
        cu.launch(node, 500_000, stream=7)
        graph = ctypes.c_uint64()
        assert cu.cuStreamEndCapture(7, ctypes.byref(graph)) == 0
        replay = cu.bound("cuGraphLaunch", graph.value, 0)
        loop(8, reduce, replay, cu.launcher(heavy, 100_000))
    """  # fmt: skip
    job.python(source, **COUNTERS)
    assert set(measured(job)) == {"heavy"}
    withheld = {name: kernel["withheld"] for name, kernel in kernels_of(job).items()}
    assert withheld == {"heavy": None, "node": "in-graph", "ncclDevKernel_AllReduce": "collective"}
    checks = {check["rule"]: check["reason"] for check in job.report()["checks"]}
    assert "in CUDA graphs" in checks["bank-conflicts"]


def test_a_kernel_that_waits_for_its_host_is_never_profiled(job):
    source = SETUP + """
    waits = cu.launcher(cu.kernel("waits_for_host"), 100_000)
    loop(40, waits, cu.standin_release_waiters, cu.launcher(heavy, 100_000))
    """  # fmt: skip
    job.python(source, **COUNTERS)
    assert set(measured(job)) == {"heavy"}
    assert "trial run did not finish" in job.process()["notes"][0]


def test_other_threads_launches_stay_out_of_a_measurement(job):
    source = SETUP + """
    def other():
        cu.use_device()
        launch = cu.launcher(cu.kernel("nccl_beside"))
        while not done.is_set():
            launch()
    done = threading.Event()
    thread = threading.Thread(target=other)
    thread.start()
    loop(200, cu.launcher(heavy, 100_000))
    done.set()
    thread.join()
    """  # fmt: skip
    assert measured(job.python(source, **COUNTERS)) == {"heavy": 5}


def test_only_device_addresses_are_kept_of_the_arguments(job):
    source = SETUP + """
    one, other = cu.alloc(64 << 20), cu.alloc(32 << 20)
    launch = cu.launcher(heavy, 100_000, one + 512, 0x5EC2E7_5EC2E7, other, one, id(cu))
    loop(40, launch)
    print(one + 512, other, one)
    """  # fmt: skip
    job.python(source, **COUNTERS)
    kept = [str(e["address"]) for e in job.events("counter") if e["op"] == "argument"]
    assert kept == job.stdout.split()
    assert kernels_of(job)["heavy"]["figures"]["footprint_bytes"] == 96 * MIB


def test_counters_outlive_a_wrap(job):
    source = SETUP + """
    launch = cu.launcher(heavy, 100_000, cu.alloc(64 << 20))
    for noise in (250_000, 0):
        loop(40, launch)
        ctypes.CDLL(os.environ["NOISE"]).make_noise(noise)
    """  # fmt: skip
    job.python(source, **COUNTERS, KERNALIN_RING_SIZE="4M", NOISE=BUILD / "hosts/libnoise.so")
    heavy = kernels_of(job)["heavy"]
    assert job.process()["wrapped"]
    assert (heavy["limiter"], heavy["figures"]["footprint_bytes"]) == ("dram", 64 * MIB)


def test_another_tool_gets_the_monitor_in_the_middle_of_a_round(job):
    source = SETUP + """
    while not cupti.standin_monitor_is_held():
        loop(1, cu.launcher(heavy, 100_000))
    cupti.cuptiProfilerInitialize(None)
    print(cupti.standin_monitor_is_held())
    loop(40, cu.launcher(heavy, 100_000))
    """  # fmt: skip
    job.python(source, **COUNTERS)
    assert (job.stdout, measured(job)) == ("False\n", {"heavy": 1})


@pytest.mark.parametrize("ending", ["cu.cuDevicePrimaryCtxReset_v2(0)", "time.sleep(5.5)"])
def test_a_round_is_given_up_when_the_launches_end(job, ending):
    source = SETUP + f"""
    while not cupti.standin_monitor_is_held():
        loop(1, cu.launcher(heavy, 100_000))
    {ending}
    while cupti.standin_monitor_is_held():
        time.sleep(0.1)
    """  # fmt: skip
    job.python(source, **COUNTERS, KERNALIN_PM_SAMPLING="off")
    marks = [e["op"] for e in job.events("mark") if e["op"].startswith("round")]
    assert marks == ["round_begin", "round_end"]


def test_an_exit_waits_for_a_window_that_is_opening(job):
    source = SETUP + "    while not cupti.standin_monitor_is_held():\n        time.sleep(0.001)"
    job.python(source, **COUNTERS, KERNALIN_PM_SAMPLING="always", STANDIN_SWITCH_MS=300)
    assert job.stderr == ""


@pytest.mark.parametrize(("setting", "stays"), [("windows", False), ("always", True)])
def test_pm_samples_come_each_millisecond(job, setting, stays):
    source = LOOP + """
    while not cupti.standin_monitor_is_held():
        time.sleep(0.01)
    end = time.monotonic() + (1.5 if os.environ["KERNALIN_PM_SAMPLING"] == "always" else 60)
    while cupti.standin_monitor_is_held() and time.monotonic() < end:
        time.sleep(0.01)
    print(cupti.standin_monitor_is_held())
    """  # fmt: skip
    job.python(source, **COUNTERS, KERNALIN_PM_SAMPLING=setting)
    assert job.stdout == f"{stays}\n"
    samples = job.events("pm_sample")
    assert len(samples) >= 900
    assert {(e["interval_ns"], e["dram_read"], e["tensor_active"]) for e in samples} == {
        (1_000_000, 0.9, 0)
    }
    assert all(e["start_ns"] < e["ns"] for e in samples)
    assert job.process()["devices"][0]["pm_samples"]["sm_active"] == pytest.approx(0.9)
    assert findings_of(job.report(), "dram-saturation")[0]["severity"] == "info"


@pytest.mark.parametrize(
    "setting",
    ["KERNALIN_COUNTER_SECONDS=soon", "KERNALIN_COUNTER_SECONDS=0", "KERNALIN_PM_SAMPLING=yes"],
)
def test_a_wrong_setting_gets_one_line_and_its_default(job, setting):
    job.python(LOOP, **COUNTERS, **dict([setting.split("=")]))
    (line,) = job.stderr.splitlines()
    assert setting in line
    assert measured(job)["heavy"] == 5

"""A job that NVIDIA's own tools have started. Each is mimicked by the way in which it gets in."""

import shutil

import pytest
from support import BUILD, LIBRARY, STANDIN_CUPTI, Job, status_of

PRELOADS = {
    "Nsight Compute": "libcuda-injection.so",
    "Compute Sanitizer": "libsanitizer-collection.so",
}
TIME_RULES = (
    "launch-overhead",
    "host-sync",
    "pageable-copy",
    "host-starvation",
    "allocation-churn",
)
SLOW_LAUNCHES = """
    import cu, time
    cu.use_device()
    work = cu.kernel("work")
    for _ in range(150):
        cu.launcher(work, 10_000)()
        cu.cuCtxSynchronize()
        time.sleep(0.01)
"""


def run_under(folder, tool, mode):
    job = Job(folder, STANDIN_CUPTI)
    entry = {}
    if tool in PRELOADS:
        library = shutil.copy(BUILD / "hosts/libforeign.so", job.folder / PRELOADS[tool])
        entry = {"preload": f"{LIBRARY}:{library}"}
    elif tool:
        entry = {"CUDA_INJECTION64_PATH": "/opt/nsight/inject.so"}
    return job.python(SLOW_LAUNCHES, KERNALIN_MODE=mode, **entry)


@pytest.mark.parametrize("mode", ["flight", "timeline", "counters"])
@pytest.mark.parametrize("tool", ["Nsight Systems", *PRELOADS])
def test_the_tool_is_left_the_gpu_and_calls_are_still_recorded(tmp_path, tool, mode):
    job = run_under(tmp_path, tool, mode)
    process = job.process()
    counts = process["counts"]
    assert (counts["launches"], counts["timings"], counts["activities"]) == (150, 0, 0)
    told = (job.stderr.count("another tool"), sum("another tool" in n for n in process["notes"]))
    assert told == ((0, 0) if mode == "flight" else (1, 1))
    assert job.stderr.count("\n") == told[0]
    assert mode == "flight" or "another tool" in process["notes"][0]


@pytest.mark.parametrize("tool", PRELOADS)
def test_the_tools_own_slowness_is_not_blamed_on_the_job(tmp_path, tool):
    alone = run_under(tmp_path / "alone", None, "flight").report()
    assert status_of(alone, "host-starvation") == "found"

    report = run_under(tmp_path / "under", tool, "flight").report()
    reasons = {c["rule"]: c["reason"] for c in report["checks"] if c["status"] == "unavailable"}
    assert all(tool in reasons[rule] for rule in TIME_RULES)
    assert report["findings"] == []
    assert report["processes"][0]["devices"][0]["gpu_busy_share"] is None

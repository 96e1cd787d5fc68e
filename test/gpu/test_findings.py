"""Each planted problem is found at its line, and nothing else is. Needs the GPU to itself."""

import functools
import os
import shutil
import sys
from pathlib import Path

import pytest
from support import BUILD, ROOT, Job, line_with, status_of, warnings_of

PROBLEMS = ["fragmentation", "allocation_churn", "launch_overhead", "leak"]
PYTORCH_PROBLEMS = ["oom", "gc_cycles", "pending_frees", "stream_cache", "graph_pools"]
PYTORCH_PROBLEMS += ["host_sync", "pageable_copy", "host_starvation"]
BUSY_PROBLEMS = ["unfused_kernels", "memory_layout", "recomputation", "dominant_kernel"]
PYTORCH_PROBLEMS += [*BUSY_PROBLEMS, "gpu_underused"]
SAMPLES = [("cuda", name) for name in PROBLEMS] + [
    ("pytorch", name) for name in PROBLEMS + PYTORCH_PROBLEMS
]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Runs each sample once."""
    return functools.cache(lambda *sample: record(Job(tmp_path_factory.mktemp("sample")), *sample))


def record(job, language, name):
    """With KERNALIN_KEEP set, the trace is also copied to that folder."""
    if language == "pytorch":
        source = ROOT / f"samples/pytorch/{name}.py"
        job.run(sys.executable, source, status=int(name == "oom"))
    else:
        source = ROOT / f"samples/cuda/{name}.cu"
        job.run(BUILD / "samples" / name)
    if keep := os.environ.get("KERNALIN_KEEP"):
        shutil.copy(job.files[0], Path(keep) / f"{language}_{name}.kernalin")
    return source, job.report()


@pytest.mark.parametrize(("language", "problem"), SAMPLES)
def test_the_problem_is_found_at_its_line(recorded, language, problem):
    source, report = recorded(language, problem)
    (finding,) = warnings_of(report)
    assert finding["rule"] == problem.replace("_", "-")
    assert Path(finding["site"]["file"]).name == source.name
    assert finding["site"]["line"] == line_with(source, "the problem")


@pytest.mark.parametrize(("language", "problem"), SAMPLES)
def test_the_fixed_sample_gets_no_warning(recorded, language, problem):
    _, report = recorded(language, f"{problem}_fixed")
    assert warnings_of(report) == []
    if problem == "host_sync":  # one read in 128 is left, which a slow host makes a minor finding
        assert all(finding["metrics"]["gain_share"] < 0.05 for finding in report["findings"])
        assert report["processes"][0]["devices"][0]["gpu_busy_share"] > 0.88
        return
    is_over_at_once = (language, problem) == ("cuda", "launch_overhead")
    expected = "unavailable" if is_over_at_once else "clean"
    assert status_of(report, problem.replace("_", "-")) == expected


@pytest.mark.parametrize(
    "problem",
    [
        "allocation_churn",
        "launch_overhead",
        "host_sync",
        "pageable_copy",
        "host_starvation",
        "attention_plans",
        *BUSY_PROBLEMS,
    ],
)
def test_the_gain_is_what_the_fix_saves(recorded, problem):
    before, after = (recorded("pytorch", problem + end)[1] for end in ("", "_fixed"))
    slow_ns, fast_ns = (report["processes"][0]["steps"]["median_ns"] for report in (before, after))
    if (
        problem == "host_sync"
    ):  # its launch pattern repeats for each tensor, and its fixed version's for all
        fast_ns /= 128
    gain_ms = warnings_of(before)[0]["metrics"]["gain_ms_per_step"]
    print(f"{problem}: predicted {gain_ms:.2f} ms, saved {(slow_ns - fast_ns) / 1e6:.2f}")
    assert gain_ms == pytest.approx((slow_ns - fast_ns) / 1e6, rel=0.25)


def test_cudnns_plans_are_named_and_the_fixed_version_is_clean(recorded):
    source, before = recorded("pytorch", "attention_plans")
    _, after = recorded("pytorch", "attention_plans_fixed")
    (finding,) = warnings_of(before)
    assert finding["metrics"]["cause"] == "cudnn-plans"
    assert finding["site"]["line"] == line_with(source, "the problem")
    assert warnings_of(after) == []


def test_a_wait_in_a_cuda_program_keeps_its_line_and_its_steps(gpu_job):
    report = gpu_job.run(BUILD / "gpu/waits").report()
    (finding,) = warnings_of(report)
    line = line_with(ROOT / "test/gpu/jobs/waits.cu", "the problem")
    assert (finding["rule"], finding["site"]["line"]) == ("host-sync", line)
    assert finding["lines"][0]["metrics"]["gain_share"] > 0.9 * finding["metrics"]["gain_share"]
    assert report["processes"][0]["steps"]["count"] == pytest.approx(600, abs=1)


def test_a_stall_in_a_cuda_program_has_its_function(gpu_job):
    job = gpu_job.run(BUILD / "gpu/cpu_stall")
    (finding,) = warnings_of(job.report())
    assert finding["rule"] == "host-starvation"
    assert "rebuild_mesh" in finding["metrics"]["function"]
    assert finding["metrics"]["gain_share"] == pytest.approx(float(job.stdout), rel=0.25)


def test_gpt2_training_has_two_large_faults(gpu_job):
    pytest.importorskip("transformers")
    gpu_job.run(sys.executable, ROOT / "test/bench/reference.py", "gpt2_train", "40")
    report = gpu_job.report()
    assert {f["rule"] for f in warnings_of(report)} == {"unfused-kernels", "tensor-cores-unused"}
    unchecked = {check["reason"] for check in report["checks"] if check["status"] == "unavailable"}
    assert unchecked == {
        "record with KERNALIN_MODE=counters",
        "needs several ranks of one run; give the folder that holds their traces",
    }
    steps = report["processes"][0]["steps"]
    assert steps["count"] == 45
    assert steps["median_ns"] == pytest.approx(float(gpu_job.stdout) * 1e6, rel=0.05)


def test_many_launches_behind_a_busy_gpu_are_no_finding(gpu_job):
    gpu_job.python("""
        import torch
        large = torch.ones(8192, 8192, device="cuda")
        small = torch.ones(64, device="cuda")
        for _ in range(100):
            large @ large
            for _ in range(400):
                small.add_(1)
            torch.cuda.synchronize()
    """)
    assert status_of(gpu_job.report(), "launch-overhead") == "clean"


def test_a_starved_gpu_is_not_blamed_on_launches(gpu_job):
    gpu_job.python("""
        import time, torch
        data = torch.ones(1 << 26, device="cuda")
        for _ in range(40):
            time.sleep(0.04)
            for _ in range(100):
                data.add_(1)
            torch.cuda.synchronize()
    """)
    assert [finding["rule"] for finding in gpu_job.report()["findings"]] == ["host-starvation"]

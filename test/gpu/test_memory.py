"""Predictions against real reruns, and the ledger against NVML. Needs the GPU to itself."""

import json
import sys

import pytest
from support import (
    MIB,
    PRELUDE,
    ROOT,
    assert_adds_up,
    findings_of,
    foreign_libraries,
    ledger_at,
    whatif,
)

JOBS = ROOT / "test/gpu/jobs/changing_shapes.py"
SETTINGS = ["expandable_segments:True", "max_split_size_mb:128", "roundup_power2_divisions:4"]


@pytest.mark.parametrize("name", ["encoder", "convolutions", "serving"])
def test_predictions_hold_in_reruns(gpu_job, name):
    recorded = json.loads(gpu_job.run(sys.executable, JOBS, name).stdout)
    (trace,) = gpu_job.files
    own = whatif(trace, "--conf", "")
    assert (own["peak_reserved_bytes"], own["recorded"]["exact"]) == (recorded["peak"], True)
    needed = gpu_job.process()["devices"][0]["peak_allocated_bytes"]
    limits = [int(needed * factor) // (2 * MIB) * 2 * MIB + MIB for factor in (0.9, 1.1)]
    cases = [(conf, None) for conf in SETTINGS] + [("", limits[0])]
    cases += [(conf, limits[1]) for conf in ("", SETTINGS[0])]
    misses = []
    for conf, limit in cases:
        limiting = [str(limit)] if limit else []
        predicted = whatif(trace, "--conf", conf, *(f"--memory-limit={n}" for n in limiting))
        gpu_job.run(
            sys.executable, JOBS, name, *limiting, preload=None, PYTORCH_CUDA_ALLOC_CONF=conf
        )
        real = json.loads(gpu_job.stdout)
        error = predicted["peak_reserved_bytes"] / real["peak"] - 1
        print(f"{name} {conf!r} limit {limit}: error {error:+.3%}, {real}, {predicted['oom']}")
        if predicted["oom"] != real["oom"] or (abs(error) > 0.01 and not real["oom"]):
            misses.append((conf, limit, error, real))
    assert misses == []


def test_the_memory_breakdown_leaves_little_unexplained(gpu_job):
    gpu_job.python(PRELUDE + foreign_libraries(gpu_job, "libsolver.so") + """
    def work():
        square = torch.ones(4096, 4096, device="cuda")
        images = torch.ones(32, 64, 128, 128, device="cuda")
        torch.nn.functional.conv2d(images, torch.ones(64, 64, 3, 3, device="cuda"))
        (square @ square).sum().item()
    work()
    time.sleep(3)
    assert take("libsolver.so", 700)
    kept = mib(1500)
    work()
    time.sleep(1)
    print(json.dumps([torch.cuda.memory_reserved(), torch.cuda.mem_get_info()]), flush=True)
    os._exit(0)
    """)  # fmt: skip
    reserved, (free, _) = json.loads(gpu_job.stdout)
    ledger = ledger_at(gpu_job.traces, "end")
    print(ledger | {"owners": None})
    assert_adds_up(ledger)
    libraries = {library["name"]: library["bytes"] for library in ledger["libraries"]}
    assert libraries["libsolver.so"] == 700 * MIB
    assert libraries["cuBLAS"] > 0
    assert ledger["reserved_bytes"] == reserved
    assert ledger["process_bytes"] == gpu_job.events("sample")[-1]["process_bytes"]
    assert ledger["free_bytes"] == pytest.approx(free, abs=16 * MIB)
    assert abs(ledger["remainder_bytes"]) < 0.02 * ledger["process_bytes"]


def failure_of(job):
    (finding,) = findings_of(job.report(), "oom")
    assert finding["severity"] == "critical"
    assert finding["asked_at"]["line"] == job.line("# helper")
    return finding


def test_a_library_that_fills_the_card_is_named(gpu_job):
    gpu_job.python(PRELUDE + foreign_libraries(gpu_job, "libsolver.so") + """
    kept = mib(100)
    assert take("libsolver.so", (torch.cuda.mem_get_info()[0] >> 20) - 2000)
    time.sleep(1)
    mib(4000)
    """, status=1)  # fmt: skip
    finding = failure_of(gpu_job)
    assert finding["metrics"]["cause"] == "other-library"
    assert finding["site"]["line"] == gpu_job.line("# takes")


def test_another_process_that_fills_the_card_is_blamed(gpu_job):
    neighbour = gpu_job.start(*gpu_job.script(PRELUDE + """
    kept = mib((torch.cuda.mem_get_info()[0] >> 20) - 3000)
    print("full", flush=True)
    input()
    """, "neighbour.py"), preload=None)  # fmt: skip
    assert neighbour.stdout.readline() == "full\n"
    gpu_job.python(PRELUDE + "    kept = mib(100); time.sleep(1); mib(4000)", status=1)
    assert failure_of(gpu_job)["metrics"]["cause"] == "other-process"


def test_the_setting_advised_for_a_failure_cures_it(gpu_job):
    source = PRELUDE + """
    torch.cuda.set_per_process_memory_fraction((2200 << 20) / torch.cuda.mem_get_info()[1])
    blocks = [mib(500) for _ in range(4)]
    kept = []
    while blocks:
        blocks.pop()
        kept += [mib(30), mib(470)]
    del kept[1::2]
    mib(1200)
    """  # fmt: skip
    metrics = failure_of(gpu_job.python(source, status=1))["metrics"]
    assert metrics["cause"] == "fragmentation"
    gpu_job.python(source, preload=None, PYTORCH_CUDA_ALLOC_CONF=metrics["conf"])


def test_graphs_of_torch_compile_replay_exactly(gpu_job):
    gpu_job.python("""
        import torch
        model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(4))).cuda()
        compiled = torch.compile(model, mode="reduce-overhead", dynamic=False)
        for rows in [256, 4096, 1024] * 4:
            compiled(torch.ones(rows, 1024, device="cuda")).sum().backward()
            model.zero_grad()
        print(torch.cuda.max_memory_reserved())
    """)
    recorded = whatif(gpu_job.traces, "--conf", "")["recorded"]
    assert (recorded["peak_reserved_bytes"], recorded["error_bytes"]) == (int(gpu_job.stdout), 0)

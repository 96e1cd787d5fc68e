"""Counters mode, against planted faults and against ncu. Needs the GPU and its counters to itself.

`-s` shows the figures.
"""

import csv
import functools
import os
import shutil
import sys
from pathlib import Path

import pytest
from support import BUILD, ROOT, Job, line_with, status_of, warnings_of

RULES = ["uncoalesced_access", "cache_locality", "dram_saturation", "bank_conflicts"]
RULES += ["register_spills", "low_occupancy", "divergence", "tensor_cores_unused"]
FAULTS = [("cuda", name) for name in [*RULES, "small_grid", "atomics"]]
FAULTS += [("pytorch", n) for n in ("uncoalesced_access", "dram_saturation", "tensor_cores_unused")]
FAULTS += [("pytorch", "unaligned_product")]
OTHER_NAMES = {"small_grid": "low_occupancy", "unaligned_product": "tensor_cores_unused"}
JOBS = ROOT / "test/gpu/jobs"
OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"
SHARED = "l1tex__data_{}_mem_shared_op_{}.sum"
USED = "smsp__sass_average_data_bytes_per_sector_mem_global_op_{}.pct"
THREADS = "smsp__thread_inst_executed_pred_on_per_inst_executed.pct"
# Our figure, its scale to points, and ncu's metrics: one in points, or a ratio's terms.
RATIOS = [
    ("load_bytes_per_sector", 100 / 32, USED.format("ld")),
    ("store_bytes_per_sector", 100 / 32, USED.format("st")),
    ("l1_hit_rate", 100, "l1tex__t_sector_hit_rate.pct"),
    ("l2_hit_rate", 100, "lts__t_sector_hit_rate.pct"),
    ("achieved_occupancy", 100, "sm__warps_active.avg.pct_of_peak_sustained_active"),
    ("threads_per_instruction", 100 / 32, THREADS),
    ("conflict_share", 100, (
        [SHARED.format("bank_conflicts_pipe_lsu", op) for op in ("ld", "st")],
        [SHARED.format("pipe_lsu_wavefronts", op) for op in ("ld", "st")],
    )),
    ("local_share", 100, (
        [f"l1tex__t_sectors_pipe_lsu_mem_local_op_{op}.sum" for op in ("ld", "st")],
        ["l1tex__t_sectors.sum"],
    )),
]  # fmt: skip
THROUGHPUTS = [
    ("dram_share", 100, "dram__throughput" + OF_PEAK),
    ("l2_share", 100, "lts__throughput" + OF_PEAK),
    ("l1_share", 100, "l1tex__throughput" + OF_PEAK),
    ("tensor_share", 100, "sm__pipe_tensor_cycles_active" + OF_PEAK),
]
# The busiest part of an SM. ncu's parts include issuing loads and stores, which we put under L1.
SM_THROUGHPUT = "sm__throughput" + OF_PEAK
# Those of its parts that we call compute.
COMPUTE_PARTS = [
    "sm__issue_active" + OF_PEAK,
    "sm__inst_executed_pipe_xu" + OF_PEAK,
    *(f"sm__pipe_{pipe}_cycles_active{OF_PEAK}" for pipe in ("tensor", "fma", "alu", "fp64")),
]
COMPUTE_BOUND = ["divergence", "low_occupancy_harmless", "register_spills_fixed"]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Runs each sample once. With KERNALIN_KEEP set, the trace is also copied to that folder."""

    @functools.cache
    def record(language, name):
        job = Job(tmp_path_factory.mktemp(name), {"KERNALIN_MODE": "counters"})
        if language == "pytorch":
            source = ROOT / f"samples/pytorch/{name}.py"
            job.run(sys.executable, source)
        else:
            source = ROOT / f"samples/cuda/{name}.cu"
            job.run(BUILD / "samples" / name)
        if keep := os.environ.get("KERNALIN_KEEP"):
            shutil.copy(job.files[0], Path(keep) / f"{language}_{name}.kernalin")
        assert "kernalin" not in job.stderr
        return source, job.report()

    return record


@pytest.mark.parametrize(("language", "fault"), FAULTS)
def test_the_fault_is_named_and_its_fix_is_faster(recorded, language, fault):
    source, report = recorded(language, fault)
    _, fixed = recorded(language, f"{fault}_fixed")
    slow_ns, fast_ns = (
        sum(k["mean_ns"] * k["runs"] for k in kernels) / kernels[0]["runs"]
        for kernels in (r["processes"][0]["devices"][0]["kernels"] for r in (report, fixed))
    )
    (finding,) = warnings_of(report)
    saved = 1 - fast_ns / slow_ns
    print(
        f"{language} {fault}: predicted {finding['metrics']['gain_share']:.0%}, saved {saved:.0%}"
    )
    assert finding["rule"] == OTHER_NAMES.get(fault, fault).replace("_", "-")
    assert (finding["evidence"], Path(finding["site"]["file"]).name) == ("measured", source.name)
    assert line_with(source, "the problem") in [line["site"]["line"] for line in finding["lines"]]
    assert warnings_of(fixed) == []
    assert saved > 0.2


def test_the_line_inside_the_kernel_is_named(recorded):
    source, report = recorded("cuda", "atomics")
    (finding,) = warnings_of(report)
    assert finding["metrics"]["kernel_line"] == f"atomics.cu:{line_with(source, 'the atomic')}"


@pytest.mark.parametrize("rule", RULES)
def test_the_look_alike_raises_no_alarm(recorded, rule):
    _, report = recorded("cuda", f"{rule}_harmless")
    assert warnings_of(report) == []
    assert report["processes"][0]["devices"][0]["kernels"][0]["limiter"]


def by_ncu(job, name, kernel, metrics):
    options = ["--clock-control", "none", "--cache-control", "none", "--csv", "--page", "raw"]
    options += ["--launch-skip", "5", "--launch-count", "1", "--kernel-name", kernel]
    options += ["--print-units", "base", "--metrics", ",".join(metrics)]
    job.run("ncu", *options, BUILD / "samples" / name, preload=None)
    *_, row = csv.DictReader(line for line in job.stdout.splitlines() if line.startswith('"'))
    return {metric: float(row[metric].replace(",", "")) for metric in metrics}


@pytest.mark.parametrize("name", RULES[:-1])
def test_the_values_are_ncus(recorded, gpu_job, name):
    kernel = recorded("cuda", name)[1]["processes"][0]["devices"][0]["kernels"][0]
    metrics = []
    for *_, source in RATIOS + THROUGHPUTS:
        metrics += [source] if isinstance(source, str) else source[0] + source[1]
    theirs = by_ncu(gpu_job, name, kernel["name"], metrics)
    misses = []
    for figures, points in ((RATIOS, 2), (THROUGHPUTS, 6)):
        for figure, scale, source in figures:
            ours = scale * (kernel["figures"][figure] or 0)
            if isinstance(source, str):
                truth = theirs[source]
            else:
                above, below = (sum(theirs[term] for term in terms) for terms in source)
                truth = 100 * above / below if below else 0
            print(f"{name} {figure}: {ours:.1f}, by ncu {truth:.1f}")
            misses += [figure] * (abs(ours - truth) > points)
    if (name, misses) == ("register_spills", ["l1_hit_rate"]):
        pytest.xfail("a known miss: see docs/performance.md")
    assert misses == []


@pytest.mark.parametrize("name", sorted({*RULES[:-1], *COMPUTE_BOUND}))
def test_the_compute_share_is_ncus(recorded, gpu_job, name):
    kernel = recorded("cuda", name)[1]["processes"][0]["devices"][0]["kernels"][0]
    theirs = by_ncu(gpu_job, name, kernel["name"], [SM_THROUGHPUT, *COMPUTE_PARTS])
    ours = 100 * kernel["figures"]["compute_share"]
    busiest_part, whole_sm = max(theirs[part] for part in COMPUTE_PARTS), theirs[SM_THROUGHPUT]
    print(f"{name} compute_share: {ours:.1f}, by ncu {busiest_part:.1f}, whole SM {whole_sm:.1f}")
    assert (kernel["limiter"] == "compute") == (name in COMPUTE_BOUND)
    assert ours == pytest.approx(busiest_part, abs=6)
    if name in COMPUTE_BOUND:
        assert ours == pytest.approx(whole_sm, abs=6)
    else:
        assert ours <= whole_sm + 6


def test_no_kernel_runs_twice_and_twenty_launches_are_enough(gpu_job):
    gpu_job.run(BUILD / "gpu/counts_itself", KERNALIN_MODE="counters")
    assert gpu_job.stdout == "20\n"
    assert None not in gpu_job.process()["devices"][0]["kernels"][0]["counters"].values()


@pytest.mark.parametrize("wait_ms", [550, 620, 690, 760])
def test_the_job_may_end_while_a_window_of_pm_samples_opens(gpu_job, wait_ms):
    gpu_job.run(BUILD / "gpu/counts_itself", str(wait_ms), KERNALIN_MODE="counters")
    assert (gpu_job.stdout, gpu_job.stderr, gpu_job.process()["ended"]) == ("20\n", "", "exit")


def test_while_one_job_has_the_monitor_another_goes_on_and_is_told_why(gpu_job):
    holder = Job(gpu_job.folder / "holder", {"KERNALIN_MODE": "counters"})
    process = holder.start(*holder.script("""
        import sys, torch
        torch.zeros(8, device="cuda").sum().item()
        sys.stdin.readline()
        print(torch.ones(8, device="cuda").sum().item())
    """), KERNALIN_PM_SAMPLING="always")  # fmt: skip
    try:
        holder.wait_for(lambda: holder.events("pm_sample"))
        gpu_job.run(BUILD / "gpu/counts_itself", KERNALIN_MODE="counters")
        holder.finish(process)
    finally:
        holder.stop()
    print(gpu_job.stderr, holder.stderr)
    assert (gpu_job.stdout, holder.stdout) == ("20\n", "8.0\n")
    (line,) = gpu_job.stderr.splitlines()
    assert "another profiler is using the counters" in line
    assert status_of(gpu_job.report(), "uncoalesced-access") == "unavailable"
    assert gpu_job.process()["counts"]["activities"] >= 20


def test_training_gives_the_same_bits(gpu_job):
    plain = gpu_job.run(sys.executable, JOBS / "deterministic.py", preload=None).stdout
    gpu_job.run(sys.executable, JOBS / "deterministic.py", KERNALIN_MODE="counters")
    assert gpu_job.stdout == plain
    assert gpu_job.process()["counts"]["measured_launches"] > 100


def test_graphs_pm_samples_and_torch_profiler_get_along_with_it(gpu_job):
    gpu_job.python("""
        import time, torch
        total = torch.zeros(1 << 26, device="cuda")
        for _ in range(5):
            total.add_(1)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            total.add_(1)
        for _ in range(20):
            total.add_(1)
            graph.replay()
        replays, end = 0, time.monotonic() + 2.5
        while time.monotonic() < end:
            for _ in range(100):
                graph.replay()
            replays += 100
            torch.cuda.synchronize()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(10):
                total.add_(1)
            torch.cuda.synchronize()
        seen = sum("elementwise" in event.name for event in profile.events())
        print(total.eq(55 + replays).all().item(), seen)
    """, KERNALIN_MODE="counters")  # fmt: skip
    device = gpu_job.process()["devices"][0]
    print(device["pm_samples"], device["kernels"][0]["roof_share"])
    assert gpu_job.stdout == "True 10\n"
    assert (device["kernels"][0]["in_graph"], device["kernels"][0]["limiter"]) == (True, "dram")
    samples = device["pm_samples"]
    assert samples["sampled_ns"] > 0.9e9
    assert samples["dram_read"] + samples["dram_write"] == pytest.approx(
        device["kernels"][0]["roof_share"], abs=0.1
    )

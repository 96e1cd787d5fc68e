"""The rules about kernels, on counters from real GPUs."""

import json

import pytest
from support import (
    ROOT,
    events_of,
    findings_of,
    kernalin,
    line_with,
    report_on,
    status_of,
    warnings_of,
)

TRACES = ROOT / "samples/traces/counters"
# The rule, the kernel, its limiter, and the number that triggers it.
FAULTS = {
    "cuda_uncoalesced_access": ("uncoalesced-access", "scale", "l2", "bytes_per_sector", 4),
    "cuda_cache_locality": ("cache-locality", "count_above", "dram", "reread_factor", 7.9),
    "cuda_dram_saturation": ("dram-saturation", "shift", "dram", "dram_share", 0.88),
    "cuda_bank_conflicts": ("bank-conflicts", "transpose", "l1", "conflict_share", 31 / 32),
    "cuda_register_spills": ("register-spills", "relax", "l2", "local_share", 1),
    "cuda_low_occupancy": ("low-occupancy", "mirror", "latency", "theoretical_occupancy", 0.25),
    "cuda_small_grid": ("low-occupancy", "square", "latency", "blocks", 8),
    "cuda_divergence": ("divergence", "evolve", "compute", "threads_per_instruction", 8.5),
    "cuda_tensor_cores_unused": ("tensor-cores-unused", "sm80", "compute", "tensor_share", 0),
    "cuda_atomics": ("atomics", "histogram", "latency", "busiest_atomic_share", 0.84),
    "pytorch_uncoalesced_access": ("uncoalesced-access", "element", "l2", "bytes_per_sector", 7.1),
    "pytorch_dram_saturation": ("dram-saturation", "vectorized", "dram", "dram_share", 0.89),
    "pytorch_tensor_cores_unused": ("tensor-cores-unused", "sm80", "compute", "tensor_share", 0),
    "pytorch_unaligned_product": ("tensor-cores-unused", "Kernel2", "l1", "tensor_share", 0.2),
}  # fmt: skip
HARMLESS = sorted(p.stem for p in TRACES.iterdir() if p.stem.endswith(("_fixed", "_harmless")))


def trace(name):
    return TRACES / f"{name}.kernalin"


def device_of(report):
    return report["processes"][0]["devices"][0]


def pass_ns(report):
    kernels = device_of(report)["kernels"]
    return sum(k["mean_ns"] * k["runs"] for k in kernels) / kernels[0]["runs"]


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_gets_one_warning_and_its_gain_is_near_the_measured_one(name):
    rule, kernel, limiter, metric, value = FAULTS[name]
    report = report_on(trace(name))
    (finding,) = warnings_of(report)
    metrics = finding["metrics"]
    assert (finding["rule"], finding["evidence"]) == (rule, "measured")
    assert finding["kernel"].startswith(kernel)
    assert metrics["limiter"] == limiter
    assert metrics[metric] == pytest.approx(value, rel=0.03, abs=0.001)
    won = 1 - pass_ns(report_on(trace(f"{name}_fixed"))) / pass_ns(report)
    assert metrics["gain_share"] == pytest.approx(won, rel=0.25)
    if name.startswith("pytorch"):
        source = ROOT / f"samples/pytorch/{name.removeprefix('pytorch_')}.py"
        assert finding["site"]["line"] == line_with(source, "the problem")
        assert metrics["is_vendors"]


def test_the_line_inside_the_kernel_is_named():
    line = line_with(ROOT / "samples/cuda/atomics.cu", "the atomic")
    (finding,) = warnings_of(report_on(trace("cuda_atomics")))
    assert finding["metrics"]["kernel_line"] == f"atomics.cu:{line}"


@pytest.mark.parametrize("name", HARMLESS)
def test_fixed_samples_and_look_alikes_raise_no_alarm(name):
    report = report_on(trace(name))
    # This one was recorded with a synchronization after each product.
    expected = ["host-sync"] * (name == "pytorch_tensor_cores_unused_fixed")
    assert [finding["rule"] for finding in warnings_of(report)] == expected
    assert {check["status"] for check in report["checks"][-11:-3]} <= {"clean", "found"}
    about_kernels = {f["rule"] for f in report["findings"] if "limiter" in f["metrics"]}
    assert about_kernels <= {"dram-saturation"}


def test_a_lone_kernel_at_the_roof_is_told_to_stop_tuning():
    (finding,) = findings_of(report_on(trace("cuda_dram_saturation_fixed")), "dram-saturation")
    assert (finding["severity"], finding["metrics"]["cause"]) == ("info", "at-the-roof")
    assert "stop tuning" in finding["advice"]


@pytest.mark.parametrize("name", ["pytorch_unaligned_product", "cuda_bank_conflicts"])
def test_a_kernel_that_fills_its_roof_with_waste_is_not_told_to_stop(name):
    for options in (["--kernel", FAULTS[name][1]], ["--all"]):
        assert "stop tuning" not in kernalin("report", *options, trace(name)).stdout.lower()
    assert device_of(report_on(trace(name)))["kernels"][0]["roof_share"] > 0.8


def test_a_run_is_counted_once_however_far_ahead_its_launch_was():
    """The GPU runs two of warm-up's launches after the CPU has gone on to the steady steps."""
    device = device_of(report_on(trace("pytorch_unaligned_product")))
    assert device["kernels"][0]["runs"] == device["time"]["kernels"][0]["runs"] < 300


def test_the_launch_that_finds_l2_cold_after_a_change_of_group_is_left_out():
    cold, warm = (e["value"] for e in events_of(trace("cuda_divergence")) if e["op"] == "l2_hits")
    (kernel,) = device_of(report_on(trace("cuda_divergence")))["kernels"]
    assert kernel["counters"]["l2_hits"] == warm > 1.2 * cold


def test_gpt2_is_told_to_fuse_and_to_pad_its_vocabulary():
    report = report_on(trace("gpt2_train"))
    found = [
        (f["rule"], f["metrics"]["cause"], (f["site"]["forward"] or f["site"])["line"])
        for f in warnings_of(report)
    ]
    assert found == [
        ("dram-saturation", "unfused-chain", 39),
        ("tensor-cores-unused", "alignment", 39),
    ]
    for rule in ("uncoalesced-access", "cache-locality", "bank-conflicts", "low-occupancy"):
        assert status_of(report, rule) == "clean"
    device = device_of(report)
    judged = {kernel["signature"] for kernel in device["kernels"] if kernel["limiter"]}
    assert {kernel["signature"] for kernel in device["time"]["kernels"]} <= judged
    assert device["pm_samples"]["sampled_ns"] > 1e9
    screen = kernalin("report", trace("gpt2_train")).stdout
    assert len(screen.splitlines()) <= 24
    assert "Scorecard" in screen


def test_the_scorecard_has_seven_numbers_or_the_way_to_get_them():
    scores = device_of(report_on(trace("gpt2_train")))["scorecard"]
    assert len([score for score in scores if score["value"] is not None]) == 7
    scores = device_of(report_on(TRACES.parent / "gpt2_train.kernalin"))["scorecard"]
    assert [score["value"] is None for score in scores] == [False] * 2 + [True] * 5
    assert {(s["status"], s["reason"]) for s in scores[2:]} == {
        ("unavailable", "record with KERNALIN_MODE=counters")
    }


def test_the_roofline_uses_the_devices_own_peaks():
    (kernel,) = device_of(report_on(trace("cuda_tensor_cores_unused")))["kernels"]
    figures = kernel["figures"]
    assert figures["flops"] == pytest.approx(2 * 4096**3 / kernel["counters"]["ns"] * 1e9, rel=0.01)
    assert figures["peak_dram_bytes_per_second"] == pytest.approx(4.8e12, rel=0.01)  # an H200's
    assert figures["ridge_ratio"] > 1


def test_one_kernel_in_full():
    text = kernalin("report", "--kernel", "shift", trace("cuda_dram_saturation")).stdout
    assert [line for line in text.splitlines() if line.startswith("==")] == ["== shift"]
    assert "DRAM, 12% below its peak. Stop tuning" in text
    assert "Warning     DRAM saturation" in text
    options = ("report", "--json", "--kernel", "softmax", trace("gpt2_train"))
    kernels = device_of(json.loads(kernalin(*options).stdout))["kernels"]
    assert sorted(kernel["name"].partition("<")[0] for kernel in kernels) == [
        "cunn_SoftMaxBackward",
        "cunn_SoftMaxForward",
    ]
    refusal = kernalin("report", "--kernel", "nothing", trace("cuda_divergence"), status=2)
    assert "no kernel" in refusal.stderr

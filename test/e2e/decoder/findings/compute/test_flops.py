"""FLOPs, MFU, the split of the computing, and the lines inside a CUDA graph, on composed traces."""

import json

import pytest
from busy_jobs import (
    ATTENTION,
    FP32_GEMM,
    GEMM,
    PEAK_FLOPS,
    busy,
    capture,
    compute_of,
    elementwise,
    matmul,
    operator,
    replay,
    report_of,
    stream,
    use,
)
from composer import MS, US
from support import report_on

CONVOLUTION = "sm90_xmma_fprop_implicit_gemm_bf16bf16_bf16f32_f32_nhwckrsc_nhwc"
IMAGES, FILTERS, OUTPUT = (64, 32, 57, 57), (128, 8, 3, 3), (64, 128, 29, 29)
CONVOLUTION_FLOPS = 2 * 64 * 128 * 29 * 29 * 8 * 9
QUERY, KEYS = (4, 2048, 32, 128), (4, 4096, 8, 128)


@pytest.mark.parametrize(
    ("name", "arguments", "kernel", "flops"),
    [
        ("addmm", [(512,), (4096, 1024), (1024, 512)], GEMM, 2 * 4096 * 1024 * 512),
        ("bmm", [(7, 512, 64), (7, 64, 256)], GEMM, 2 * 7 * 512 * 64 * 256),
        (
            "cudnn_convolution",
            [IMAGES, FILTERS, [1, 1], [2, 2], [1]],
            CONVOLUTION,
            CONVOLUTION_FLOPS,
        ),
        (
            "convolution_backward",
            [OUTPUT, IMAGES, FILTERS, None, [2], [1], [1], [0], None, None, [0, 1, 0]],
            CONVOLUTION,
            CONVOLUTION_FLOPS,
        ),
        (
            "_flash_attention_forward",
            [QUERY, KEYS, KEYS],
            ATTENTION,
            4 * 4 * 32 * 2048 * 4096 * 128,
        ),
    ],
)
def test_an_operators_flops_come_from_its_shapes(tmp_path, name, arguments, kernel, flops):
    report = report_of(tmp_path, lambda job: operator(job, 10, name, arguments, kernel, 5 * MS))
    assert compute_of(report)["flops_per_step"] == flops


def test_mfu_the_split_and_each_lines_place(tmp_path):
    def step(job):
        for _ in range(4):
            matmul(job, 10, share=0.6)
        stream(job, 11, "gelu", 2 * MS, share=0.5)

    report = report_of(tmp_path, step)
    compute, matmul_ms = compute_of(report), 4 * 2 * 8192**3 / PEAK_FLOPS / 0.6 * 1e3
    share = matmul_ms / (matmul_ms + 2)
    assert compute["mfu"] == pytest.approx(0.6 * share, rel=0.02)
    assert compute["shares"]["products"] == pytest.approx(share, rel=0.02)
    assert compute["shares"]["elementwise"] == pytest.approx(1 - share, rel=0.02)
    assert [(n["site"]["line"], n["bound"], n["roof_share"]) for n in compute["lines"]] == [
        (10, "compute", pytest.approx(0.6, rel=0.01)),
        (11, "memory", pytest.approx(0.5, rel=0.01)),
    ]
    assert report["verdict"].startswith("Nothing worth fixing. The job is near the roof")


def test_a_job_far_from_the_roof_is_not_said_to_be_near_it(tmp_path):
    report = report_of(tmp_path, lambda job: matmul(job, 10, share=0.3))
    assert report["verdict"] == "Nothing worth fixing."


def test_one_kernel_and_grid_that_serves_two_shapes_counts_both(tmp_path):
    def step(job):
        matmul(job, 10)
        for _ in range(3):
            matmul(job, 10, n=4096)

    assert compute_of(report_of(tmp_path, step))["flops_per_step"] == pytest.approx(5 * 8192**3)


@pytest.mark.parametrize("gpu", [("NVIDIA Z1", 132), ("NVIDIA H200 MIG 1g.18gb", 16)])
def test_an_unknown_gpu_has_flops_and_no_mfu(tmp_path, gpu):
    report = report_of(tmp_path, lambda job: matmul(job, 10), before=lambda job: use(job, *gpu))
    compute = compute_of(report)
    assert (compute["flops_per_step"], compute["mfu"]) == (2 * 8192**3, None)


def test_no_mfu_is_over_the_peak(tmp_path):
    assert compute_of(report_of(tmp_path, lambda job: matmul(job, 10, share=1.5)))["mfu"] is None


def test_matmuls_with_no_shapes_leave_the_flops_unknown_and_not_low(tmp_path):
    def step(job):
        matmul(job, 10)
        job.large_launch(11, MS, name=GEMM)

    compute = compute_of(report_of(tmp_path, step))
    assert (compute["flops_per_step"], compute["mfu"]) == (None, None)
    assert "39% of the matmuls" in compute["why_no_flops"]


def test_a_kernel_of_the_jobs_own_makes_the_flops_a_lower_bound(tmp_path):
    def step(job):
        matmul(job, 10)
        job.large_launch(11, MS, name="my_kernel")

    assert compute_of(report_of(tmp_path, step))["flops_are_lower_bound"]


def test_a_profile_with_shapes_gets_the_same(tmp_path):
    def step(job):
        start = job.now
        job.launch(10, gpu=2 * MS, blocks=132, name=GEMM)
        inputs = {
            "Input type": ["c10::BFloat16"] * 3 + ["Scalar"] * 2,
            "Input Dims": [[4096], [8192, 8192], [8192, 4096], [], []],
            "Input Strides": [[1], [8192, 1], [4096, 1], [], []],
            "Concrete Inputs": ["", "", "", "1", "1"],
        }
        outer = {"Input type": ["float"] * 2, "Input Dims": [[1, 1], [1, 1]]}
        job.profile = [e for e in job.profile if e["cat"] != "python_function"]
        job.span("cpu_op", "aten::mm", start, job.now - start + 2, **outer)
        job.span("cpu_op", "aten::addmm", start + 1, job.now - start, **inputs)

    path = busy(step, evidence="profile").write(tmp_path / "profile.json")
    gpus = {"deviceProperties": [{"id": 0, "name": "NVIDIA H200", "numSms": 132}]}
    path.write_text(json.dumps(json.loads(path.read_text()) | gpus))
    compute = compute_of(report_on(path))
    assert compute["flops_per_step"] == 2 * 8192 * 8192 * 4096
    assert compute["mfu"] == pytest.approx(compute["flops_per_step"] / 2e-3 / PEAK_FLOPS, rel=0.03)


NODES = [(20, FP32_GEMM, 3 * MS), (21, elementwise("gelu"), MS)]


def graphed(slowdown=1, is_timed=True):
    def before(job):
        use(job)
        for line, name, ns in NODES:
            job.launch(line, 3, gpu=ns, blocks=1000, name=name)
        job.sync()
        capture(job, 0x100, [(line, name, 1000) for line, name, _ in NODES])
        job.evidence = "timed" if is_timed else "activity"

    return {"step": lambda job: replay(job, 30, 0x100, int(slowdown * 4 * MS)), "before": before}


def shares_of(report):
    lines = report["processes"][0]["devices"][0]["time"]["lines"]
    return {line["site"]["line"]: line["share"] for line in lines}


@pytest.mark.parametrize("is_timed", [True, False])
def test_a_graphs_time_goes_to_the_lines_that_captured_it(tmp_path, is_timed):
    report = report_of(tmp_path, **graphed(0.9, is_timed))
    assert shares_of(report) == pytest.approx({20: 0.75, 21: 0.25}, abs=0.005)
    assert (report["findings"][0]["rule"], report["findings"][0]["site"]["line"]) == (
        "tensor-cores-unused",
        20,
    )


def test_time_that_the_nodes_do_not_explain_stays_with_the_graph(tmp_path):
    shares = shares_of(report_of(tmp_path, **graphed(2)))
    assert shares == pytest.approx({30: 0.5, 20: 0.375, 21: 0.125}, abs=0.005)


def test_a_graph_whose_capture_is_missing_has_no_flops(tmp_path):
    def step(job):
        matmul(job, 10)
        replay(job, 30, 0x100, 500 * US)

    assert "CUDA graph" in compute_of(report_of(tmp_path, step))["why_no_flops"]

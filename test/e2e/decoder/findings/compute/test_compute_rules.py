"""The rules about a busy GPU at their edges, on composed traces, and on their samples' traces."""

import pytest
from busy_jobs import (
    FLOAT32,
    FP32_GEMM,
    GEMM,
    TRANSPOSE,
    UNALIGNED_GEMM,
    compute_of,
    elementwise,
    matmul,
    operator,
    report_of,
    stream,
)
from composer import MS, US
from support import ROOT, TRACES, findings_of, line_with, report_on, status_of, warnings_of

GELU = ["pow_tensor_scalar_kernel", "MulFunctor", "CUDAFunctor_add", "tanh_kernel_cuda"]
SAMPLES = sorted(path.stem for path in (TRACES / "busy").iterdir())


def warned(report):
    return [(f["rule"], f["metrics"].get("cause"), f["site"]["line"]) for f in warnings_of(report)]


def test_plain_fp32_is_named_with_its_change_to_the_numerics(tmp_path):
    def step(job):
        with job.inside(("torch/nn/modules/linear.py", "forward")):
            matmul(job, 10, share=0.05, kernel=FP32_GEMM, dtype=FLOAT32)

    report = report_of(tmp_path, step)
    assert warned(report) == [("tensor-cores-unused", "precision", 10)]
    assert report["findings"][0]["metrics"]["changes_numerics"] is True
    assert "set_float32_matmul_precision" in report["findings"][0]["advice"]


def test_tf32_is_not_advised_to_a_job_that_allows_it(tmp_path):
    def step(job):
        matmul(job, 10, share=0.05, kernel=FP32_GEMM, dtype=FLOAT32)
        matmul(job, 11, share=0.3, kernel="sm90_xmma_gemm_f32f32_tf32f32_f32", dtype=FLOAT32)

    assert not findings_of(report_of(tmp_path, step), "tensor-cores-unused")


@pytest.mark.parametrize(("size", "padded"), [(50257, 50304), (250, 256)])
def test_the_dimension_to_pad_is_named(tmp_path, size, padded):
    def step(job):
        matmul(job, 10, m=1 << 16, n=size, share=0.1, kernel=UNALIGNED_GEMM)

    report = report_of(tmp_path, step)
    assert warned(report) == [("tensor-cores-unused", "alignment", 10)]
    metrics = report["findings"][0]["metrics"]
    assert (metrics["dimension"], metrics["padded_dimension"]) == (size, padded)


def test_an_odd_number_of_rows_misaligns_nothing(tmp_path):
    assert warned(report_of(tmp_path, lambda job: matmul(job, 10, m=8191, share=0.25))) == []


def chain(functors, ns, matmuls=1):
    def step(job):
        for _ in range(matmuls):
            matmul(job, 10)
        for functor in functors:
            stream(job, 12, functor, ns)

    return step


def test_a_written_out_gelu_saves_all_but_one_kernel(tmp_path):
    report = report_of(tmp_path, chain(GELU, MS))
    assert warned(report) == [("unfused-kernels", "activation", 12)]
    assert report["findings"][0]["metrics"]["gain_ms_per_step"] == pytest.approx(2.6, rel=0.03)


def test_a_small_chain_is_a_minor_finding(tmp_path):
    report = report_of(tmp_path, chain(GELU, 200 * US, matmuls=6))
    assert [(f["rule"], f["severity"]) for f in report["findings"]] == [("unfused-kernels", "info")]


def test_kernels_with_a_matmul_between_them_are_no_chain(tmp_path):
    def step(job):
        for line, functor in enumerate(GELU):
            matmul(job, 10 + 2 * line)
            stream(job, 11 + 2 * line, functor)

    assert status_of(report_of(tmp_path, step), "unfused-kernels") == "clean"


def test_a_kernel_on_a_scalar_makes_no_chain_of_two_others(tmp_path):
    def step(job):
        chain(GELU[:2], MS)(job)
        job.launch(12, name=elementwise("FillFunctor"))

    assert status_of(report_of(tmp_path, step), "unfused-kernels") == "clean"


@pytest.mark.parametrize(("kernels", "severity"), [(4, "info"), (5, "warning")])
def test_a_few_operations_with_no_model_around_them_are_minor(tmp_path, kernels, severity):
    report = report_of(tmp_path, chain([f"Functor{n}" for n in range(kernels)], MS, matmuls=0))
    assert [finding["severity"] for finding in report["findings"]] == [severity]


@pytest.mark.parametrize(("functor", "found"), [("BinaryOpListAlphaFunctor", 1), ("Fused", 0)])
def test_an_optimizer_is_advised_to_fuse_only_if_it_does_not(tmp_path, functor, found):
    function = "_multi_tensor_adam" if found else "_fused_adam"

    def step(job):
        matmul(job, 10)
        with job.inside(("torch/optim/optimizer.py", "wrapper"), ("torch/optim/adam.py", function)):
            for number in range(4):
                name = f"void at::native::multi_tensor_apply_kernel<{functor}{number}>()"
                job.large_launch(14, 300 * US, name=name)

    report = report_of(tmp_path, step)
    assert warned(report) == [("unfused-kernels", "optimizer", 14)] * found
    assert compute_of(report)["shares"]["optimizer"] == pytest.approx(0.43, abs=0.01)


@pytest.mark.parametrize(("height", "found"), [(56, 1), (1, 0)])
def test_channels_last_is_advised_for_images_and_not_for_a_conv1d(tmp_path, height, found):
    def step(job):
        matmul(job, 10)
        arguments = [(64, 1024, height, 10000), (64, 1024, 1, 1), [0], [1], [1]]
        operator(job, 11, "cudnn_convolution", arguments, TRANSPOSE, MS)

    assert len(findings_of(report_of(tmp_path, step), "memory-layout")) == found


@pytest.mark.parametrize(("blocks", "found"), [(8, 1), (132, 0)])
def test_short_kernels_underuse_the_gpu_only_if_their_grids_are_small(tmp_path, blocks, found):
    def step(job):
        job.launch(10, 100, gpu=30 * US, host=5 * US, blocks=blocks, name=GEMM)

    assert warned(report_of(tmp_path, step)) == [("gpu-underused", "small-kernels", 10)] * found


@pytest.mark.parametrize(("share", "found"), [(0.05, 1), (0.2, 0)])
def test_a_heavy_kernel_dominates_only_far_from_the_roof(tmp_path, share, found):
    def step(job):
        matmul(job, 10)
        name = "void at::native::tensor_kernel_scan_outer_dim<float>()"
        operator(job, 11, "cumsum", [(int(share * 2.4e9),)], name, 2 * MS)

    assert warned(report_of(tmp_path, step)) == [("dominant-kernel", "memory", 11)] * found


def test_a_kernel_of_unknown_work_is_neither_blamed_nor_cleared(tmp_path):
    report = report_of(tmp_path, lambda job: job.large_launch(11, 5 * MS, name="solve"))
    assert (report["findings"], status_of(report, "dominant-kernel")) == ([], "unavailable")


def test_a_starved_gpu_has_one_warning(tmp_path):
    def step(job):
        job.load(5, 6 * MS)
        chain(GELU, 2 * MS)(job)

    assert [rule for rule, *_ in warned(report_of(tmp_path, step))] == ["host-starvation"]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_gets_only_its_own_warning(name):
    report = report_on(TRACES / f"busy/{name}.kernalin")
    found = [(rule, line) for rule, _, line in warned(report)]
    if name.endswith(("_fixed", "_tuned")):
        assert found == []
    elif name == "gpt2_train":
        assert [rule for rule, _ in found] == ["unfused-kernels", "tensor-cores-unused"]
    else:
        line = line_with(ROOT / f"samples/pytorch/{name}.py", "the problem")
        assert found == [(name.replace("_", "-"), line)]


@pytest.mark.parametrize(
    "name", [n for n in SAMPLES if f"{n}_fixed" in SAMPLES and n != "gpu_underused"]
)
def test_the_gain_is_what_the_fix_saved(name):
    before, after = (report_on(TRACES / f"busy/{name}{end}.kernalin") for end in ("", "_fixed"))
    slow_ns, fast_ns = (report["processes"][0]["steps"]["mean_ns"] for report in (before, after))
    gain_ms = before["findings"][0]["metrics"]["gain_ms_per_step"]
    assert gain_ms == pytest.approx((slow_ns - fast_ns) / 1e6, rel=0.25)


def test_recomputed_flops_are_counted_apart():
    again, once = (
        compute_of(report_on(TRACES / f"busy/recomputation{end}.kernalin"))
        for end in ("", "_fixed")
    )
    forward = 8 * 2 * 16384 * 2048 * 4096
    needed = pytest.approx(3 * forward - forward / 8, rel=0.02)  # the batch needs no gradient
    assert (again["flops_per_step"], once["flops_per_step"]) == (needed, needed)
    assert again["recomputed_flops_per_step"] == pytest.approx(forward, rel=0.02)
    assert once["recomputed_flops_per_step"] == 0


def test_checkpointing_that_the_job_needs_is_no_finding():
    report = report_on(TRACES / "busy/recomputation.kernalin", "--memory-limit=2G")
    assert status_of(report, "recomputation") == "clean"


def test_the_tuned_gpt2_is_near_the_roof():
    report = report_on(TRACES / "busy/gpt2_train_tuned.kernalin")
    assert "near the roof" in report["verdict"]
    assert compute_of(report)["flops_per_step"] == pytest.approx(7.156e12, rel=0.001)

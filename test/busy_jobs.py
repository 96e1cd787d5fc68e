"""Composed jobs whose GPU is busy: kernels with PyTorch's names, and their operators' shapes."""

import struct

from composer import FLAT, GRAPH, MS, US, loop
from support import report_on

OPERATOR, OPERATOR_CALL = 29, 11
FLOAT32, BFLOAT16 = 6, 15
PEAK_FLOPS, PEAK_BYTES = 989e12, 4.8e12
GEMM = "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_TNT"
FP32_GEMM = "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_ffma_aligna4_execute"
UNALIGNED_GEMM = (
    "void cutlass::Kernel2<cutlass_75_tensorop_bf16_s1688gemm_bf16_128x128_tn_align1>()"
)
ATTENTION = "void pytorch_flash::flash_fwd_kernel<Flash_fwd_kernel_traits>()"
TRANSPOSE = "void cudnn::engines_precompiled::nchwToNhwcKernel<__nv_bfloat16>()"


def elementwise(functor):
    return f"void at::native::vectorized_elementwise_kernel<4, at::native::{functor}>()"


def use(job, name="NVIDIA H200", multiprocessors=132):
    job.name(
        6, struct.pack("<4IQ", 0, job.string(name), job.string("id"), multiprocessors, 1 << 37)
    )
    job.fact(1, "3.12")
    job.fact(3, "tracker")
    job.fact(7, "2.11.0")


def argument_words(argument, dtype):
    """A tuple is a contiguous tensor's shape; a list holds small numbers; None is anything else."""
    if isinstance(argument, tuple):
        last_axis = 1 << len(argument) - 1
        return struct.pack(
            f"<5B3x{len(argument)}Q", 1, len(argument), dtype, 0, last_axis, *argument
        )
    numbers = argument or []
    return struct.pack("<4B4s", 2 * bool(numbers), len(numbers), 0, 0, bytes(numbers))


def operator(job, line, name, arguments, kernel, ns, dtype=BFLOAT16, blocks=1000):
    """One call that a window sees, which launches one kernel."""
    job.launch(line, gpu=int(ns), host=5 * US, blocks=blocks, name=kernel)
    words = b"".join(argument_words(argument, dtype) for argument in arguments)
    call = struct.pack("<I2H2Q", job.string(f"aten::{name}"), 1, len(words) // 8, 0, 0)
    call += struct.pack("<2I2Q", job.stack(line), job.kernel(kernel), blocks | FLAT, 1)
    job.record(OPERATOR, 0, [0, job.name(OPERATOR_CALL, call + words)])


def matmul(job, line, m=8192, k=8192, n=8192, share=0.7, kernel=GEMM, **more):
    """At that share of the 16-bit peak. Gives its FLOPs."""
    flops = 2 * m * k * n
    operator(job, line, "mm", [(m, k), (k, n)], kernel, flops / PEAK_FLOPS / share * 1e9, **more)
    return flops


def stream(job, line, functor, ns=MS, share=0.8):
    """A kernel that reads and writes one tensor, at that share of the peak bandwidth."""
    elements = int(share * PEAK_BYTES * ns / 1e9 / 4)
    operator(job, line, "neg", [(elements,)], elementwise(functor), ns)


def capture(job, handle, launches):
    """Each of `launches` is a line, a kernel's name and its blocks."""
    job.call(GRAPH, 1, [9, 0], 50, 4 * US)
    for line, name, blocks in launches:
        job.call(1, 0, [9, job.kernel(name), blocks | FLAT, 128 | FLAT], line, 4 * US, flags=1)
    job.call(GRAPH, 2, [9, 0, handle + 1], 50, 4 * US)
    job.call(GRAPH, 3, [0, handle, handle + 1], 50, 4 * US)


def replay(job, line, handle, ns):
    job.call(GRAPH, 0, [0, handle], line, 8 * US)
    job.observe(GRAPH, [0, handle, 0, 0], line, job.run(ns, job.now), ns, "graph")


def busy(step, before=use, evidence="timed"):
    def synchronized(job):
        step(job)
        job.sync()

    return loop(synchronized, evidence, seconds=1.5, before=before)


def report_of(folder, step, **options):
    return report_on(busy(step, **options).write(folder / "job", status=0))


def compute_of(report):
    return report["processes"][0]["devices"][0]["compute"]

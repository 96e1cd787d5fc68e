"""usage: seeds.py FOLDER. Writes a few small files of each kind, in a folder for each."""

import shutil
import struct
import sys
from pathlib import Path

sys.path += [
    str(Path(__file__).parents[1] / folder) for folder in (".", "e2e/decoder/findings/kernels")
]
from busy_jobs import capture, matmul, operator, replay, stream, use
from composer import GPU_FAULT, INCIDENT, MS, NCCL_CALL, PROGRESS, SYNC, Composer
from support import MIB, ROOT, kernalin
from test_kernel_rules import ARRAYS, CONFLICTS, STREAMS, count, describe_gpu

LABEL, MODULE, PRODUCT = 28, 9, 10
RECORDED = [
    "timed/oom",
    "timed/pending_frees",
    "timed/graph_pools",
    "counters/cuda_dram_saturation",
    "version2/leak",
]


def composed(evidence):
    """Its events are staged, where no checksum stands in the fuzzer's way."""
    job = Composer(evidence)
    describe_gpu(job)
    job.allocator(3, ARRAYS[1], 20 * MIB, 2)
    count(job, "large", 10, CONFLICTS | STREAMS, ARRAYS[:2], ("large", 10, ARRAYS[:1]))
    for step in range(5):
        job.load(5, 30 * MS)
        job.allocator(0, ARRAYS[1] + step * MIB, MIB, 6)
        job.copy(6, MIB)
        with job.range("forward"):
            job.large_launch(10, gpu=20 * MS)
        job.item(14)
        job.step()
    job.allocator(8, 0, 1 << 40, 7)
    return job


def ended(is_stuck):
    """With collectives, progress marks, an Xid error and a keyframe's incidents."""
    job = composed("timed")
    job.record(NCCL_CALL, 0, [0, 0xABC1, 1, 1000, 7, 0, 0, 2], 20)
    job.launch(20, name="ncclDevKernel_AllReduce")
    job.launch(21, name="nll_loss_forward")
    job.record(PROGRESS, 1, [0, job.now - MS, job.now, 0])
    job.record(GPU_FAULT, 0, [0, 79 if is_stuck else 31])
    job.record(INCIDENT, 6, [1, 5, MIB, 0, MIB, MIB], 6)
    if is_stuck:
        job.block(22)
    else:
        job.call(SYNC, 1, [0, 0], 22, MS, result=710)
    return job


def labelled(steps):
    """A model of three layers that runs out of memory, with its modules, labels and shapes."""
    job = Composer("timed")
    root = job.name(MODULE, struct.pack("<4I", 0, 0, job.string("Model"), 1))
    layer = job.name(MODULE, struct.pack("<4I", root, job.string("*"), job.string("Block"), 3))
    addresses = iter(range(ARRAYS[1], ARRAYS[1] + (1 << 30), 2 * MIB))

    def make(line):
        job.name(PRODUCT, struct.pack("<2I3B5x2Q", job.stack(line), layer, 0, 6, 2, 8, MIB // 16))
        job.allocator(0, address := next(addresses), 2 * MIB, line)
        return address

    job.allocator(3, ARRAYS[1], 1 << 30, 2)
    for _ in range(3):
        job.record(LABEL, 0, [0, make(3), layer])
    for step in range(steps):
        with job.inside(("torch/nn/modules/module.py", "_call_impl")):
            kept = [make(line) for line in (10, 11) * 3]
        job.backward(12)
        with job.inside(("", "MulBackward0")):
            for address in reversed(kept):
                make(12)
                job.allocator(1, address, 2 * MIB)
                job.allocator(2, address, 2 * MIB)
            if step + 1 == steps:
                job.allocator(8, 0, 1 << 30, 12)
                return job
        job.step()
    return job


def shaped():
    """With operators' calls, and a graph of the same kernels."""
    job = Composer("timed")
    use(job)
    for step in range(6):
        matmul(job, 10, n=50257, share=0.1)
        images = [(8, 3, 9, 9), (4, 3, 3, 3), [1], [2], [1]]
        operator(job, 11, "cudnn_convolution", images, "fprop", MS)
        operator(job, 12, "_flash_attention_forward", [(2, 64, 4, 8)] * 3, "flash_fwd", MS)
        for number in range(3):
            stream(job, 13, f"Functor{number}", 9 * MS)
        if step == 1:
            capture(job, 0x100, [(11, "fprop", 1000)])
        if step:
            replay(job, 14, 0x100, MS)
        job.sync()
        job.step()
    return job


def main(folder):
    ring, pickle, profile = (folder / kind for kind in ("ring", "pickle", "profile"))
    for path in (ring, pickle, profile):
        path.mkdir(parents=True, exist_ok=True)
    job = composed("profile")
    inputs = {"Input type": ["float", "ScalarList"], "Input Dims": [[4, 8], []]}
    inputs |= {"Input Strides": [[8, 1], []], "Concrete Inputs": ["", "[1, 2]"]}
    job.span("cpu_op", "aten::mm", 0, job.now, **inputs)
    job.profile = [event for event in job.profile if event["ts"] < 1e5 or event["cat"][0] != "p"]
    job.write(profile / "composed")
    for evidence in ("timed", "timeline"):
        composed(evidence).write(ring / evidence)
    for is_stuck in (False, True):
        ended(is_stuck).write(ring / f"ended-{is_stuck}", quiet=9000 * MS)
    for steps in (1, 3):
        labelled(steps).write(ring / f"labelled-{steps}")
    shaped().write(ring / "shaped")
    for name in RECORDED:
        shutil.copy(ROOT / f"samples/traces/{name}.kernalin", ring)
    for name in ("timed", "oom.kernalin", "pending_frees.kernalin"):
        (pickle / name).unlink(missing_ok=True)
        kernalin("export", "--format", "snapshot", "-o", pickle / name, ring / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

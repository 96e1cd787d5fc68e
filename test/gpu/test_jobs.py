"""A real training job, from start to kill."""

import os
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

import pytest
from support import BUILD, LIBRARY, Job, kernalin, status_of

TRAINING = """
    import sys, torch
    torch.manual_seed(0)
    data = torch.utils.data.DataLoader(torch.randn(256, 64), batch_size=64, num_workers=2)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh()).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        for batch in data:
            loss = model(batch.cuda()).square().mean()
            loss.backward()  # backward
            optimizer.step()
            print(loss.item().hex())
"""


def test_training_computes_the_same_and_backward_has_its_line(gpu_job):
    alone = gpu_job.python(TRAINING, preload=None).stdout
    assert gpu_job.python(TRAINING).stdout == alone
    assert "kernalin" not in gpu_job.stderr
    assert gpu_job.process()["steps"]["count"] == 12  # and the loader's workers left no file
    backward = [e["site"] for e in gpu_job.events("launch") if e["site"]["backward_node"]]
    assert {site["line"] for site in backward} == {gpu_job.line("# backward")}
    assert {"AddmmBackward0", "TanhBackward0"} <= {site["backward_node"] for site in backward}


def test_a_report_while_it_runs_and_after_kill(gpu_job):
    process = gpu_job.start(*gpu_job.script("""
        import itertools, mmap, os, torch
        file = os.open("returned", os.O_RDWR | os.O_CREAT)
        os.truncate(file, 8)
        returned = memoryview(mmap.mmap(file, 8)).cast("Q")
        x = torch.empty(64, device="cuda")
        for count in itertools.count(1):
            x + x  # the problem
            returned[0] = count
            if count == 200_000:
                print("warm", flush=True)
    """))  # fmt: skip
    assert process.stdout.readline() == "warm\n"
    time.sleep(1)
    running = gpu_job.report()
    metrics = kernalin("watch", "--once", "--textfile", "-", gpu_job.traces).stdout
    assert re.search(r'^kernalin_finding_severity{.*"launch-overhead".*} 2$', metrics, re.M)
    assert re.search(r"^kernalin_gpu_busy_ratio{.*} 0\.[0-4]", metrics, re.M)
    process.kill()
    process.wait()
    killed = gpu_job.report()
    returned = int.from_bytes((gpu_job.folder / "returned").read_bytes(), "little")
    assert [report["processes"][0]["ended"] for report in (running, killed)] == [
        "running",
        "killed",
    ]
    assert killed["processes"][0]["counts"]["launches"] - returned in (0, 1)
    for report in (running, killed):
        assert report["findings"][0]["rule"] == "launch-overhead"
        assert report["findings"][0]["site"]["line"] == gpu_job.line("# the problem")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_each_worker_has_its_own_file(gpu_job, method):
    gpu_job.python(f"""
        import multiprocessing, torch
        def work(count):
            x = torch.empty(8, device="cuda")
            for _ in range(count):
                x.add_(1)
        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            workers = [context.Process(target=work, args=(n,)) for n in (3, 5)]
            [worker.start() for worker in workers]
            [worker.join() for worker in workers]
    """)
    processes = gpu_job.report()["processes"]
    assert sorted((p["counts"]["launches"], p["ended"]) for p in processes) == [
        (3, "exit"),
        (5, "exit"),
    ]


def test_the_async_backend_is_seen_through_the_driver(gpu_job):
    source = """
        import torch
        kept = [torch.empty(1 << 20, device="cuda") for _ in range(5)]  # here
    """
    gpu_job.python(source, PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
    allocations = [e for e in gpu_job.events("driver_alloc") if e["bytes"] == 4 << 20]
    assert [(e["op"], e["site"]["line"]) for e in allocations] == [
        ("stream_ordered", gpu_job.line("# here"))
    ] * 5
    assert gpu_job.process()["allocator_route"] == "driver"
    assert status_of(gpu_job.report(), "fragmentation") == "unavailable"


def test_counter_samples_need_no_privileges():
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o777)
        library, program = (
            shutil.copy(path, scratch) for path in (LIBRARY, BUILD / "samples/launch_overhead")
        )
        nobody = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
        job = Job(scratch).run(program, preload=library, popen=nobody)
        samples = job.events("sample")[2:-1]
    assert len(samples) >= 2
    for sample in samples:
        assert 0 < sample["used_bytes"] < sample["total_bytes"]
        assert sample["gpu_utilization"] > 0
        assert min(sample["sm_mhz"], sample["memory_mhz"], sample["milliwatts"]) > 0
        assert sample["throttle_reasons"] is not None
    print(samples[-1])
    if "tensor and DRAM activity\n" in kernalin("doctor", "--python", "false").stdout:
        assert all(0 < sample["graphics_activity"] <= 1 for sample in samples)
        assert all(sample["dram_activity"] is not None for sample in samples)


def test_the_doctor_finds_a_working_set_up(gpu_job):
    output = kernalin("doctor", "--python", sys.executable, cwd=gpu_job.folder).stdout
    print(output)
    assert "missing" not in output
    assert "ok       PyTorch" in output

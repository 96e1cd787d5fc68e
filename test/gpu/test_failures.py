"""Real crashes, stuck kernels and NCCL ranks."""

import os
import random
import sys
import time
from pathlib import Path

import pytest
from support import BUILD, events_of, findings_of, free_port, line_with, report_on, warnings_of

JOBS = Path(__file__).with_name("jobs")
RANKS = JOBS / "nccl_ranks.py"
STEP_LAUNCHES = 1127


@pytest.mark.parametrize("connections", [1, 8])
@pytest.mark.parametrize("marks", ["sparse", "all"])
def test_marks_keep_streams_overlapping(gpu_job, marks, connections):
    """Each pattern would take at least twice as long if its streams took turns."""
    settings = {"KERNALIN_PROGRESS_MARKS": marks, "CUDA_DEVICE_MAX_CONNECTIONS": connections}
    gpu_job.run(BUILD / "gpu/overlap", KERNALIN_TIMING="off", **settings)
    ms = {name: float(value) for name, value in map(str.split, gpu_job.stdout.splitlines())}
    assert gpu_job.process()["progress_marks"] == marks
    assert max(ms["in_turn"], ms["long_beside_short"]) < 110
    assert ms["waits_for_other"] < 20


def faulty_launch(folder, number):
    events = events_of(folder)
    start = max(
        place
        for place, event in enumerate(events)
        if event["kind"] == "sync" and event["op"] == "context" and not event["result"]
    )
    return [event for event in events[start:] if event["kind"] == "launch"][number - 1]


@pytest.mark.parametrize(("marks", "most"), [("sparse", 5), ("all", 1)])
def test_a_fault_at_a_random_launch_of_gpt2(gpu_job, marks, most):
    runs = int(os.environ.get("KERNALIN_FAULTS", "20"))
    numbers = random.Random(marks).sample(range(STEP_LAUNCHES, 4 * STEP_LAUNCHES), runs)
    names = [f"{marks}:{number}" for number in numbers]
    gpu_job.run(sys.executable, JOBS / "random_fault.py", BUILD / "gpu/libinject_fault.so", *names)
    outcomes = {}
    for name, number in zip(names, numbers, strict=True):
        (crash,) = findings_of(report_on(gpu_job.folder / name), "crash")
        launch = faulty_launch(gpu_job.folder / name, number)
        listed = [(line["metrics"]["kernel"], line["site"]["line"]) for line in crash["lines"]]
        is_listed = (launch["kernel"], launch["site"]["line"]) in listed
        outcomes[name] = (
            is_listed,
            crash["metrics"]["suspects"],
            crash["metrics"]["suspect_launches"],
        )
    print(outcomes)
    assert all(is_listed and suspects <= most for is_listed, suspects, _ in outcomes.values())
    assert marks == "sparse" or {launches for *_, launches in outcomes.values()} == {1}


def test_a_blocking_launch_is_its_own_suspect(gpu_job):
    source = """
        import torch
        table = torch.ones(8, 8, device="cuda") * 2
        table[torch.tensor([9], device="cuda")]  # indexes
        table.sum().item()
    """
    gpu_job.python(source, status=1, CUDA_LAUNCH_BLOCKING=1)
    (crash,) = findings_of(gpu_job.report(), "crash")
    assert (crash["metrics"]["suspects"], crash["site"]["line"]) == (1, gpu_job.line("# indexes"))


def test_a_stuck_kernel_is_named_while_it_hangs(gpu_job):
    process = gpu_job.start(*gpu_job.script("""
        import torch
        x = torch.ones(8, device="cuda")
        for cycles in [1] * 20 + [10**11]:
            x.add_(1)
            torch.cuda._sleep(cycles)  # spins
            x.sum().item()
    """))  # fmt: skip
    (live,) = gpu_job.wait_for(lambda: findings_of(gpu_job.report(), "stuck-gpu"))
    process.kill()
    process.wait()
    for finding in (live, warnings_of(gpu_job.report())[0]):
        assert (finding["kernel"], finding["site"]["line"]) == (
            "spin_kernel",
            gpu_job.line("# spins"),
        )


def run_ranks(job, case):
    """Ends a job that hangs a few seconds after its fault."""
    options = ["--nproc-per-node=3", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    with (job.folder / "stderr").open("w") as log:
        command = (sys.executable, "-m", "torch.distributed.run", *options, RANKS, case)
        process = job.start(*command, popen={"stderr": log})
    process.stdout.readline()
    deadline = time.monotonic() + (4 if case in ("absent", "size", "graph", "stuck") else 30)
    while process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.1)
    process.terminate()
    process.wait()
    return report_on(job.traces)


@pytest.mark.parametrize(
    ("case", "rule", "cause", "marker"),
    [
        ("slow", "straggler", None, "# loads"),
        ("absent", "hang", "quiet", "# reduces gradients"),
        ("watchdog", "hang", "quiet", "# reduces gradients"),
        ("dead", "hang", "killed", "# reduces gradients"),
        ("graph", "hang", "quiet", "# replays"),
        ("skipped", "hang", "mismatch", "# counts"),
        ("size", "hang", "size-mismatch", "# counts"),
        ("stuck", "stuck-gpu", "kernel", "# spins"),
        ("crash", "crash", "assert", "# indexes"),
    ],
)
def test_nccl_ranks(gpu_job, case, rule, cause, marker):
    report = run_ranks(gpu_job, case)
    first = warnings_of(report)[0]
    assert (first["rule"], first["ranks"]) == (rule, [1])
    assert cause in (None, first["metrics"]["cause"])
    assert (first["lines"] or [first])[0]["site"]["line"] == line_with(RANKS, marker)
    assert rule == "straggler" or not findings_of(report, "straggler")


def test_healthy_nccl_ranks(gpu_job):
    report = run_ranks(gpu_job, "healthy")
    assert [process["exit_status"] for process in report["processes"]] == [0] * 3
    assert not {"hang", "straggler", "crash", "stuck-gpu"} & {f["rule"] for f in report["findings"]}

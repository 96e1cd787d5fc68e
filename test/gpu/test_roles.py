"""Roles, predictions and the advice at an OOM, against PyTorch's own figures and reruns.

Needs a GPU of 80 GB or more to itself. KERNALIN_KEEP=FOLDER keeps the models' runs, and
KERNALIN_RECORDED=FOLDER judges those again without a GPU.
"""

import json
import os
import sys
from pathlib import Path

import pytest
from oom_reasons import JOB, REASONS, assert_explained, fix_options
from support import GIB, HOSTS, ROOT, Job, events_of, ledger_at, warnings_of, whatif

JOBS = ROOT / "test/gpu/jobs"
RESIZED = ["llama", "resnet", "gpt2"]


class Runs:
    def __init__(self, folder):
        self.traces = Path(folder) / "kernalin-traces"
        self.truth = json.loads((Path(folder) / "truth.json").read_text())
        self.limit = f"--memory-limit={self.truth['limit_bytes']}"

    def trace(self, name):
        (path,) = self.traces.glob(f"*-{self.truth[name]['recorded']['pid']}-*")
        return path


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = os.environ.get("KERNALIN_RECORDED")
    if not folder:
        folder = os.environ.get("KERNALIN_KEEP") or tmp_path_factory.mktemp("runs")
        Job(folder).run(sys.executable, JOBS / "memory_runs.py")
    return Runs(folder)


def roles_at_last(trace, mark):
    *_, last = (e for e in events_of(trace) if e["kind"] == "mark" and e["op"] == mark)
    return ledger_at(trace, f"{last['ns'] / 1e9}s")["roles"]


@pytest.mark.parametrize("name", [*RESIZED, "lora", "fsdp"])
def test_the_roles_are_the_tensors_own_sizes_and_memtrackers(runs, name):
    own, tracked = runs.truth[name]["recorded"], runs.truth[name]["tracked"]
    stepping = roles_at_last(runs.trace(name), "optimizer_step")
    for role in ("parameters_bytes", "gradients_bytes", "optimizer_bytes"):
        assert stepping[role] == pytest.approx(own[role], rel=0.01), role
    peak, theirs = ledger_at(runs.trace(name), "peak")["roles"], tracked["at_peak"]
    parameters = sum(size for kind, size in theirs.items() if kind.endswith("PARAM"))
    assert peak["parameters_bytes"] == pytest.approx(parameters, rel=0.01)
    assert peak["optimizer_bytes"] == pytest.approx(theirs["OPT"], rel=0.01)
    assert peak["activations_bytes"] == pytest.approx(theirs["ACT"], rel=0.05)


@pytest.mark.parametrize("name", RESIZED)
@pytest.mark.parametrize("times", [0.5, 2, 4])
def test_another_batch(runs, name, times):
    old = runs.truth[name]["batch"]
    new = int(old * times)
    rerun, question = runs.truth[name][str(new)], f"--batch={old}:{new}"
    answer = whatif(runs.trace(name), question)
    assert answer["peak_requested_bytes"] == pytest.approx(rerun["peak_requested_bytes"], rel=0.03)
    assert whatif(runs.trace(name), question, runs.limit)["oom"] != rerun["fits"]


@pytest.mark.parametrize("name", RESIZED)
def test_the_largest_batch(runs, name):
    answer = whatif(runs.trace(name), f"--batch={runs.truth[name]['batch']}:max", runs.limit)
    assert runs.truth[name]["largest"] - answer["largest_batch"] in (0, 1)


@pytest.mark.parametrize("name", RESIZED)
def test_checkpointing(runs, name):
    answer, rerun = whatif(runs.trace(name), "--checkpointing"), runs.truth[name]["checkpointed"]
    assert answer["peak_requested_bytes"] == pytest.approx(rerun["peak_requested_bytes"], rel=0.1)


@pytest.mark.parametrize("name", REASONS)
def test_the_reason_is_named_and_its_fix_is_enough(gpu_job, name):
    finding = assert_explained(gpu_job.run(sys.executable, JOB, name, status=1).report(), name)
    if options := fix_options(name, finding):
        words, variables = options
        gpu_job.run(sys.executable, JOB, name, *words, preload=None, **variables)


@pytest.mark.parametrize(
    ("framework", "advised", "words", "variables"),
    [
        (
            "jax",
            "XLA_PYTHON_CLIENT_PREALLOCATE=false",
            [],
            {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        ),
        ("cupy", "free_all_blocks()", ["release"], {}),
    ],
)
def test_another_frameworks_pool(gpu_job, framework, advised, words, variables):
    command = sys.executable, JOBS / "beside_a_pool.py", framework
    finding = warnings_of(gpu_job.run(*command, status=1).report())[0]
    assert finding["metrics"]["reason"] == "preallocated-pool"
    assert advised in finding["advice"]
    gpu_job.run(*command, *words, preload=None, **variables)


@pytest.mark.parametrize(
    ("steps", "unmapped_gib"), [("sleep", 6), ("sleep wake", 0), ("sleep oom", 6)]
)
def test_sleep_mode(gpu_job, steps, unmapped_gib):
    gpu_job.run(sys.executable, HOSTS / "sleep_mode.py", *steps.split(), status=-9)
    ledger = ledger_at(gpu_job.traces, "end")
    assert ledger["unmapped_bytes"] == unmapped_gib * GIB
    assert ledger["process_bytes"] == pytest.approx(int(gpu_job.stdout), abs=GIB / 16)
    assert abs(ledger["remainder_bytes"]) < GIB / 16

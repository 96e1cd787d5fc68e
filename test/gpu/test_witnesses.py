"""What is recorded, against what CUPTI and PyTorch's own memory history saw in the same process."""

import json
import sys

import pytest
from support import HOSTS, ROOT, Job, assert_same_allocator_events

WORKLOADS = [
    *("tiny_ops", "gpt2_train", "resnet_train", "llama_decode", "graph_replay"),
    *("compiled", "cupy_ops", "jax_ops", "nccl_ops"),
]
SETTINGS = ["", "expandable_segments:True", "roundup_power2_divisions:4,max_split_size_mb:32"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Starts all the jobs at once: nothing here depends on timing."""
    jobs = {name: Job(tmp_path_factory.mktemp("witnessed")) for name in WORKLOADS + SETTINGS}
    for name in WORKLOADS:
        script = ROOT / "test/gpu/jobs/witnessed.py"
        jobs[name].start(
            sys.executable, script, name, "seen.json", XLA_PYTHON_CLIENT_PREALLOCATE="false"
        )
    for settings in SETTINGS:
        jobs[settings].start(
            sys.executable, HOSTS / "allocator_exercise.py", PYTORCH_CUDA_ALLOC_CONF=settings
        )

    def wait_for(name):
        if "No module named" in (errors := jobs[name].finish(jobs[name].started[0], None).stderr):
            pytest.skip(errors.splitlines()[-1])
        assert jobs[name].started[0].returncode == 0, errors
        return jobs[name]

    yield wait_for
    for job in jobs.values():
        job.stop()


def check_allocator(job, events, seen):
    process = job.process()
    assert_same_allocator_events(events, seen["history"])
    assert (
        process["devices"][0]["peak_allocated_bytes"] == seen["stats"]["allocated_bytes.all.peak"]
    )
    assert process["devices"][0]["peak_reserved_bytes"] == seen["stats"]["reserved_bytes.all.peak"]
    assert process["counts"]["tensor_allocs"] == seen["stats"]["allocation.all.allocated"]
    assert sum(process["losses"].values()) == 0


@pytest.mark.parametrize("settings", SETTINGS)
def test_allocator_events_equal_the_memory_history(finished, settings):
    job = finished(settings)
    check_allocator(job, job.events(), json.loads(job.stdout))
    assert (job.process()["allocator_settings"] or "") == settings


@pytest.mark.parametrize("name", WORKLOADS)
def test_launches_equal_cuptis_kernels(finished, name):
    job = finished(name)
    seen = json.loads((job.folder / "seen.json").read_text())
    events = job.events()
    *_, start, end = (index for index, e in enumerate(events) if e["op"] == "empty_cache")
    launches = [e for e in events[start:end] if e["kind"] == "launch" and not e["result"]]
    replays = [e for e in events[start:end] if (e["kind"], e["op"]) == ("graph", "launch")]
    print(f"{name}: {len(launches)} launches, {len(replays)} graph launches")
    assert launches or replays
    assert sorted([e["grid"], e["block"]] for e in launches) == sorted(seen["kernels"])
    assert len(replays) == seen["graph_launches"]
    assert len(replays) * job.process()["counts"]["captured_launches"] == seen["graph_kernels"]
    assert all(e["kernel"] and e["registers"] for e in launches)
    if name != "jax_ops":  # XLA may launch from threads of its own, which have no Python stack
        assert all(e["site"]["file"].endswith(("reference.py", "witnessed.py")) for e in launches)
    check_allocator(job, events, seen)

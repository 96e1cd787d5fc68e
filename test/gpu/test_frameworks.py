"""Each framework computes the same with and without the recorder, and gets a right trace."""

import sys

import pytest
from support import BUILD, LIBRARY, ROOT, Job, assert_names_both_ranks

STEPS = 8
SCRIPT = ROOT / "test/gpu/jobs/frameworks.py"
TRAINERS = ("eager", "graphs", "loader", "ddp")
KERNELS = {"triton_kernel": "halve", "cupy_kernel": "halve", "jax_kernel": "tanh"}
WAYS = {
    "alone": {"preload": None},
    "recorded": {"preload": LIBRARY},
    "budgeted": {"preload": LIBRARY, "KERNALIN_BUDGET": "0.0001"},
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Starts all the jobs at once: nothing here depends on timing."""
    jobs = {
        (name, way): Job(tmp_path_factory.mktemp(name))
        for name in (*TRAINERS, *KERNELS)
        for way in WAYS
    }
    for (name, way), job in jobs.items():
        job.start(sys.executable, SCRIPT, name, **WAYS[way])

    def wait_for(name):
        done = {way: jobs[name, way].finish(jobs[name, way].started[0]) for way in WAYS}
        assert done["alone"].stdout
        assert {job.stdout for job in done.values()} == {done["alone"].stdout}
        assert not any("kernalin:" in job.stderr for job in done.values())
        return done["recorded"]

    yield wait_for
    for job in jobs.values():
        job.stop()


def main_process(job):
    """A compiler's workers may touch CUDA too."""
    (process,) = (p for p in job.report()["processes"] if p["pid"] == job.started[0].pid)
    assert (process["ended"], sum(process["losses"].values())) == ("exit", 0)
    return process


@pytest.mark.parametrize("name", TRAINERS)
def test_training(recorded, name):
    process = main_process(recorded(name))
    assert process["steps"]["count"] == STEPS
    assert process["devices"][0]["peak_requested_bytes"] > 0
    assert (process["counts"]["graph_launches"] >= STEPS) == (name == "graphs")


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_of_ones_own(recorded, name):
    job = recorded(name)
    main_process(job)
    assert sum(KERNELS[name] in e["kernel"] for e in job.events("launch")) == STEPS


def test_cuda_cpp_with_the_static_runtime(gpu_job):
    program = BUILD / "gpu/counts_itself"
    alone = gpu_job.run(program, preload=None).stdout
    assert gpu_job.run(program).stdout == alone
    assert gpu_job.process()["counts"]["launches"] > 0


def test_torchrun_with_a_starved_rank_and_one_that_stops_early(gpu_job):
    assert_names_both_ranks(gpu_job)

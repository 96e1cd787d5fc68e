import pytest

pytest.register_assert_rewrite("support")

from support import STANDIN, STANDIN_TORCH, Job  # noqa: E402


def job_in(folder, environment):
    job = Job(folder, environment)
    yield job
    job.stop()


@pytest.fixture
def job(tmp_path):
    """On the stand-in driver."""
    yield from job_in(tmp_path, STANDIN)


@pytest.fixture
def torch_job(tmp_path):
    """A real PyTorch wheel, on the stand-in runtime."""
    yield from job_in(tmp_path, STANDIN_TORCH)


@pytest.fixture
def gpu_job(tmp_path):
    yield from job_in(tmp_path, {})

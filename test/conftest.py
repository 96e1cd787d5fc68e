import subprocess

import pytest

pytest.register_assert_rewrite("support", "warm")

from support import BUILD, DEPS, ROOT, STANDIN, STANDIN_TORCH, TORCH_VERSION, Job  # noqa: E402
from warm import Parent, WarmJob  # noqa: E402


def stopping(job):
    yield job
    job.stop()


@pytest.fixture
def job(tmp_path):
    """On the stand-in driver."""
    yield from stopping(Job(tmp_path, STANDIN))


@pytest.fixture
def torch_job(tmp_path):
    """A real PyTorch wheel, on the stand-in runtime."""
    yield from stopping(Job(tmp_path, STANDIN_TORCH))


@pytest.fixture(scope="session")
def parent_with(tmp_path_factory):
    parents = {}

    def get(preload):
        if preload not in parents:
            parents[preload] = Parent(tmp_path_factory.mktemp("parent"), preload)
        return parents[preload]

    yield get
    for parent in parents.values():
        parent.stop()


@pytest.fixture
def warm_job(tmp_path, parent_with):
    """As torch_job, but forked from a process that has imported PyTorch."""
    yield from stopping(WarmJob(tmp_path, parent_with))


@pytest.fixture(scope="session")
def with_cupti(tmp_path_factory):
    """Variables that give PyTorch the stand-in CUPTI, and stubs for the rest of what it imports."""
    folder = tmp_path_factory.mktemp("cupti")
    (stubs,) = (DEPS / f"torch-{TORCH_VERSION}/stubs").glob("libcupti*.c")
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{ROOT}", "-o", folder / stubs.stem]
    linking = f"-Wl,-soname,{stubs.stem},--version-script,{stubs.with_suffix('.map')}"
    sources = [stubs, *(ROOT / f"test/standin/{name}.c" for name in ("cupti", "profiler"))]
    sources.append(BUILD / "standin/libcuda.so.1")
    subprocess.run(["cc", *flags, linking, *sources], check=True)
    path = f"{folder}:{STANDIN_TORCH['LD_LIBRARY_PATH']}"
    return STANDIN_TORCH | {"LD_LIBRARY_PATH": path, "STANDIN_TIMED": "1"}


@pytest.fixture
def gpu_job(tmp_path):
    yield from stopping(Job(tmp_path))

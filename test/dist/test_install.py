"""Each way to install gives a command that records and reports, away from the checkout."""

import shutil
import subprocess
import sys
import tarfile

import pytest
from support import BUILD, ROOT

HOST = (BUILD / "hosts/routes", "linked", "legacy")


def check_installed(job, prefix):
    command = prefix / "bin/kernalin"
    library = job.run(command, "path", preload=None).stdout.strip()
    assert library == str(prefix / "lib/libkernalin.so")
    job.run(*HOST, preload=library)
    assert "Evidence    routes" in job.run(command, "report", preload=None).stdout
    assert "Evidence    routes" in job.run(command, "run", *HOST, preload=None).stderr
    for name in ("man/man1/kernalin.1", "doc/kernalin/NOTICE", "kernalin/queries/worst_jobs.sql"):
        assert (prefix / "share" / name).stat().st_size


@pytest.mark.parametrize("source", ["folder", "git", "wheel"])
def test_pip(job, source):
    prefix = job.folder / "environment"
    subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
    (wheel,) = (BUILD / "dist").glob("*manylinux_2_28_x86_64.whl")
    what = {"folder": ROOT, "git": f"git+file://{ROOT}", "wheel": wheel}[source]
    pip = [prefix / "bin/python", "-m", "pip", "--quiet"]
    subprocess.run([*pip, "install", what], cwd=job.folder, check=True)
    check_installed(job, prefix)
    subprocess.run([*pip, "uninstall", "--yes", "kernalin"], check=True)
    assert not [path for path in prefix.rglob("*kernalin*") if path.is_file()]


def test_the_tarball_works_wherever_it_is_put(job):
    (tarball,) = (BUILD / "dist").glob("*.tar.gz")
    with tarfile.open(tarball) as archive:
        archive.extractall(job.folder, filter="data")
    shutil.move(job.folder / tarball.name.removesuffix(".tar.gz"), job.folder / "moved")
    check_installed(job, job.folder / "moved")

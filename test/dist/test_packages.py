"""The wheel, the tarball and the repository as a package."""

import os
import shutil
import tarfile

from installing import check_installed, check_pip
from support import BUILD, ROOT

MACHINE = os.uname().machine


def test_pip_installs_the_repository(job):
    check_pip(job, f"git+file://{ROOT}")


def test_pip_installs_the_wheel(job):
    (wheel,) = (BUILD / "dist").glob(f"*manylinux_2_28_{MACHINE}.whl")
    check_pip(job, wheel)


def test_the_tarball_works_wherever_it_is_put(job):
    (tarball,) = (BUILD / "dist").glob(f"*{MACHINE}.tar.gz")
    with tarfile.open(tarball) as archive:
        archive.extractall(job.folder, filter="data")
    shutil.move(job.folder / tarball.name.removesuffix(".tar.gz"), job.folder / "moved")
    check_installed(job, job.folder / "moved")

"""`pip install .`; `make test-dist` tries the other ways."""

from installing import check_pip
from support import ROOT


def test_pip_installs_the_folder(job):
    check_pip(job, ROOT)

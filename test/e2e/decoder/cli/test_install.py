"""`pip install .`; `make test-dist` tries the other ways."""

from installing import check_pip
from support import ROOT


def test_pip_installs_the_folder(job, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O0")  # quicker; the other ways build as shipped
    check_pip(job, ROOT)

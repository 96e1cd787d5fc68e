"""Checks that an installed command records and reports, away from the checkout."""

import subprocess
import sys

from support import BUILD

HOST = (BUILD / "hosts/routes", "linked", "legacy")


def check_plain_name(job, command):
    """The one line that `doctor` prints makes the plain name load, and `doctor` then says so."""
    doctor = (command, "doctor", "--python=no-such-python")
    (line,) = (x for x in job.run(*doctor, preload=None).stdout.splitlines() if "export " in x)
    before = len(job.files)
    job.run("sh", "-c", f'{line}; LD_PRELOAD=libkernalin.so "$@"', "sh", *HOST, preload=None)
    assert (len(job.files), job.stderr) == (before + 1, "")
    job.run("sh", "-c", f'{line}; "$@"', "sh", *doctor, preload=None)
    assert "ok       LD_PRELOAD" in job.stdout


def check_installed(job, prefix):
    command = prefix / "bin/kernalin"
    library = job.run(command, "path", preload=None).stdout.strip()
    assert library == str(prefix / "lib/libkernalin.so")
    job.run(*HOST, preload=library)
    assert "Evidence    routes" in job.run(command, "report", preload=None).stdout
    assert "Evidence    routes" in job.run(command, "run", *HOST, preload=None).stderr
    check_plain_name(job, command)
    for name in ("man/man1/kernalin.1", "doc/kernalin/NOTICE", "kernalin/queries/worst_jobs.sql"):
        assert (prefix / "share" / name).stat().st_size


def check_pip(job, source):
    prefix = job.folder / "environment"
    subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
    pip = [prefix / "bin/python", "-m", "pip", "--quiet"]
    subprocess.run([*pip, "install", source], cwd=job.folder, check=True)
    check_installed(job, prefix)
    subprocess.run([*pip, "uninstall", "--yes", "kernalin"], check=True)
    assert not [path for path in prefix.rglob("*kernalin*") if path.is_file()]

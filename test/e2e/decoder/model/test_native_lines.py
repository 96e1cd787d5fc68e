"""Source lines for native stacks."""

import json
import os
import shutil

import pytest
from support import BUILD, kernalin, report_on


def test_addr2line_runs_once_for_a_module_that_several_traces_share(job):
    for _ in range(3):
        job.run(BUILD / "samples/driver_churn")
    wrapper, log = job.folder / "bin/addr2line", job.folder / "runs"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\necho "$@" >>{log}\nexec {shutil.which("addr2line")} "$@"\n')
    wrapper.chmod(0o755)
    path = f"{wrapper.parent}:{os.environ['PATH']}"
    report = json.loads(kernalin("report", "--json", "--run", "all", job.traces, PATH=path).stdout)
    (run,) = log.read_text().splitlines()
    assert run.count(" 0x") > 1
    sites = [process["last_site"] for process in report["processes"]]
    assert [(s["file"].rpartition("/")[2], s["line"] > 0) for s in sites] == [
        ("allocation_churn.c", True)
    ] * 3


@pytest.mark.parametrize("is_split", [False, True])
def test_a_moved_binary_is_found_by_its_build_id(job, is_split):
    program, kept = job.folder / "churn", job.folder / "symbols/deep"
    kept.mkdir(parents=True)
    job.run(shutil.copy(BUILD / "samples/driver_churn", program))
    line = job.process()["last_site"]["line"]
    shutil.copy(BUILD / "hosts/busy", kept / "churn")  # another build, of the same name
    if is_split:
        job.run("objcopy", "--only-keep-debug", program, kept / "z.debug", preload=None)
        job.run("strip", program, preload=None)
    program.rename(kept / "renamed")

    lost = job.process()
    assert not lost["last_site"]["line"]
    assert [note for note in lost["notes"] if str(program) in note and "--symbols" in note]
    (found,) = report_on(job.traces, "--symbols", kept.parent)["processes"]
    assert (found["last_site"]["line"], found["notes"]) == (line, [])
    assert line
    assert "cannot be listed" in kernalin("report", "--symbols", program, status=2).stderr

"""Source lines for native stacks."""

import json
import os
import shutil

from support import BUILD, kernalin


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

"""The roles that the report gives reach diff, watch and the tables."""

import json
import re

import pytest
from support import PRELUDE, STANDIN_TORCH, Job, kernalin, ledger_at

from fleet import open_tables, rows

JOB = """
    import sys
    from small_models import *
    model = Model().cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        step(model, optimizer, int(sys.argv[1]))
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """Two jobs that have trained, with batches of 8 and 16, and now wait."""
    jobs = [Job(tmp_path_factory.mktemp("job"), STANDIN_TORCH) for _ in range(2)]
    for job, batch in zip(jobs, ("8", "16"), strict=True):
        job.start(*job.script(PRELUDE + JOB), batch)
    for job in jobs:
        assert job.started[0].stdout.readline() == "\n"
    yield [job.traces for job in jobs]
    for job in jobs:
        job.stop()


def test_diff_says_which_role_grew(running):
    before, after = (ledger_at(traces, "peak")["roles"] for traces in running)
    roles = json.loads(kernalin("diff", "--json", *running).stdout)["roles"]
    assert {f"{role['name']}_bytes": (role["before"], role["after"]) for role in roles} == {
        role: (before[role], after[role]) for role in before
    }
    text = kernalin("diff", *running).stdout
    growth = after["activations_bytes"] / before["activations_bytes"] - 1
    assert re.search(rf"activations .* \+{growth:.1%}", text)
    assert "parameters" not in text


def test_watch_has_the_roles_at_the_peak(running, tmp_path):
    screen = kernalin("watch", "--once", running[0]).stdout
    assert re.search(r"At the peak +activations \d+ MiB, optimizer state \d+ MiB", screen)
    kernalin("watch", "--once", "--textfile", tmp_path / "k.prom", running[0])
    series = re.findall(r'role="(\w+)"} (\S+)', (tmp_path / "k.prom").read_text())
    roles = {f"{role}_bytes": float(value) for role, value in series}
    assert roles == ledger_at(running[0], "peak")["roles"]


def test_the_tables_have_them_too(running, tmp_path):
    kernalin("export", "--format=tables", "-o", tmp_path, running[0])
    roles = ledger_at(running[0], "peak")["roles"]
    assert rows(open_tables(tmp_path), f"SELECT {', '.join(roles)} FROM processes") == [roles]

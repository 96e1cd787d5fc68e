"""A rule's place in rules.def changes only where reports list it among their checks."""

import json
import subprocess

import pytest
from support import BUILD, TRACES, report_on

# Between them, these have findings that defer to another rule's, in each area.
NAMES = [
    "launch_overhead_killed.kernalin.gz",
    "allocation_churn.kernalin",
    "fragmentation.kernalin",
    *(f"timed/{name}.kernalin" for name in ("gc_cycles", "leak", "oom", "pending_frees")),
    *(f"counters/{path.name}" for path in sorted(TRACES.glob("counters/cuda_*"))),
]


@pytest.mark.parametrize("name", NAMES)
def test_the_rows_in_reverse_give_the_same_report(name):
    command = [BUILD / "reversed/kernalin", "report", "--json", TRACES / name]
    reversed_report = json.loads(subprocess.check_output(command))
    reversed_report["checks"].reverse()
    assert reversed_report == report_on(TRACES / name)

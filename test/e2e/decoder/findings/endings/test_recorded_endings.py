"""Three NCCL ranks on a real GPU, of which rank 1 goes wrong."""

import pytest
from support import TRACES, findings_of, kernalin, report_on, warnings_of


@pytest.mark.parametrize(
    ("case", "rule", "cause", "line", "number"),
    [
        ("crash", "crash", "assert", 52, None),
        ("stuck", "stuck-gpu", "kernel", 50, None),
        ("size", "hang", "size-mismatch", 59, 13),
        ("watchdog", "hang", "quiet", 56, 30),
        ("dead", "hang", "killed", 56, 30),
        ("graph", "hang", "quiet", 54, None),
    ],
)
def test_the_rank_the_cause_and_the_line(case, rule, cause, line, number):
    folder = TRACES / "endings" / case
    report = report_on(folder)
    first = report["findings"][0]
    assert (first["rule"], first["metrics"]["cause"], first["ranks"]) == (rule, cause, [1])
    assert (first["lines"][0]["site"]["line"], first["metrics"].get("sequence_number")) == (
        line,
        number,
    )
    assert {rank for finding in warnings_of(report) for rank in finding["ranks"]} == {1}
    assert findings_of(report, "straggler") == []
    assert not any(process["lost_events"] or process["notes"] for process in report["processes"])
    assert len(kernalin("report", folder).stdout.splitlines()) <= 24

"""Each memory sample and its fixed version, and the edges of the rules about streams and pools."""

import pytest
from support import MIB, PRELUDE, ROOT, findings_of, kernalin, line_with, status_of, warnings_of

SAMPLES = ROOT / "samples/pytorch"
RULES = ["oom", "leak", "gc-cycles", "pending-frees", "stream-cache", "graph-pools"]
CARD = {"STANDIN_MEMORY_MIB": 40000, "STANDIN_EVENT_LAG": 24}


def memory_warnings(report):
    """Kernels take no time on the stand-in, so any job looks bound by its launches."""
    return [f for f in warnings_of(report) if f["rule"] in [*RULES, "fragmentation"]]


@pytest.mark.parametrize("rule", RULES)
def test_the_sample_gets_one_warning_at_its_line(warm_job, rule):
    sample = SAMPLES / f"{rule.replace('-', '_')}.py"
    warm_job.python(sample.read_text(), status=int(rule == "oom"), **CARD)
    (finding,) = memory_warnings(warm_job.report())
    assert (finding["rule"], finding["site"]["line"]) == (rule, line_with(sample, "the problem"))
    screen = kernalin("report", warm_job.traces).stdout.splitlines()
    assert len(screen) <= 24
    assert max(map(len, screen[:-1])) <= 100


@pytest.mark.parametrize("rule", RULES)
def test_the_fixed_version_gets_none(warm_job, rule):
    fixed = SAMPLES / f"{rule.replace('-', '_')}_fixed.py"
    report = warm_job.python(fixed.read_text(), **CARD).report()
    assert memory_warnings(report) == []
    assert status_of(report, rule) != "unavailable"


@pytest.mark.parametrize("rule", ["stream-cache", "graph-pools"])
def test_the_gain_is_what_the_fix_saves(warm_job, rule):
    reports = []
    for ending in ("", "_fixed"):
        source = (SAMPLES / f"{rule.replace('-', '_')}{ending}.py").read_text()
        reports.append(warm_job.python(source, **CARD).report())
        warm_job.files[0].unlink()
    before, after = (r["processes"][0]["devices"][0]["peak_reserved_bytes"] for r in reports)
    (finding,) = findings_of(reports[0], rule)
    assert finding["metrics"]["gain_bytes"] == pytest.approx(before - after, abs=4 * MIB)


def test_a_few_streams_are_no_warning(warm_job):
    warm_job.python(PRELUDE + """
    for stream in [torch.cuda.Stream() for _ in range(4)] * 20:
        with torch.cuda.stream(stream):
            mib(500).fill_(1)
    """)  # fmt: skip
    assert memory_warnings(warm_job.report()) == []


def test_graphs_with_a_pool_each_are_told_to_share(warm_job):
    warm_job.python(PRELUDE + """
    graphs = [torch.cuda.CUDAGraph() for _ in range(4)]
    for graph in graphs:
        with torch.cuda.graph(graph):
            mib(500).fill_(1)
    """)  # fmt: skip
    (finding,) = memory_warnings(warm_job.report())
    assert (finding["metrics"]["pools"], finding["metrics"]["captures"]) == (4, 4)
    assert "one pool" in finding["advice"]


def test_one_capture_is_no_warning(warm_job):
    warm_job.python(PRELUDE + """
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for size in range(100, 900, 100):
            mib(size).fill_(1)
    """)  # fmt: skip
    assert memory_warnings(warm_job.report()) == []

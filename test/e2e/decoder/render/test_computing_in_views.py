"""The computing that the report gives reaches the text, diff, watch and the tables."""

import json
import re

import pytest
from busy_jobs import compute_of
from support import PRELUDE, STANDIN_TORCH, TRACES, Job, kernalin, report_on

from fleet import open_tables, rows

PAIR = [TRACES / f"busy/unfused_kernels{end}.kernalin" for end in ("", "_fixed")]


def test_the_text_has_mfu_and_the_roofline():
    mfu = compute_of(report_on(PAIR[0]))["mfu"]
    assert re.search(rf"Computing +\d+ TFLOP/s, MFU {mfu:.0%}", kernalin("report", PAIR[0]).stdout)
    assert re.search(
        r"% bytes/s elementwise unfused_kernels.py:7", kernalin("report", "--all", PAIR[0]).stdout
    )


def test_diff_says_which_kind_shrank():
    comparison = json.loads(kernalin("diff", "--json", *PAIR).stdout)
    mfu = [compute_of(report_on(trace))["mfu"] for trace in PAIR]
    assert [comparison["mfu"][side] for side in ("before", "after")] == mfu
    changes = {part["name"]: part["change"] for part in comparison["computing"]}
    assert changes["elementwise"] < -0.7 < -0.2 < changes["products"]
    assert re.search(r"elementwise and reductions .* -\d\d", kernalin("diff", *PAIR).stdout)


def test_the_tables_have_it(tmp_path):
    kernalin("export", "--format=tables", "-o", tmp_path, PAIR[0])
    compute = compute_of(report_on(PAIR[0]))
    (row,) = rows(open_tables(tmp_path), "SELECT mfu, elementwise_share FROM processes")
    assert list(row.values()) == pytest.approx(
        [compute["mfu"], compute["shares"]["elementwise"]], 1e-5
    )


def test_watch_has_it_and_honours_ignore(tmp_path):
    job = Job(tmp_path, STANDIN_TORCH | {"STANDIN_TIMED": 1, "STANDIN_GEMM": "ampere_sgemm_128x64"})
    source = """
    x = torch.ones(256, 256, device="cuda")
    while True:
        for _ in range(50):
            x @ x
        torch.cuda.synchronize()
    """
    job.start(*job.script(PRELUDE + source))
    try:
        job.wait_for(lambda: "Computing" in kernalin("watch", "--once", job.traces).stdout)
        metrics = kernalin("watch", "--once", "--textfile=-", job.traces).stdout
        rule = report_on(job.traces)["findings"][0]["rule"]
        screen = kernalin("watch", "--once", f"--ignore={rule}", job.traces).stdout
    finally:
        job.stop()
    assert float(re.search(r"^kernalin_gpu_flops_per_second{.*} (\S+)", metrics, re.M)[1]) > 0
    assert float(re.search(r'computing_ratio{.*part="products"} (\S+)', metrics)[1]) > 0
    assert re.search(rf"Silenced .* {rule}", screen)

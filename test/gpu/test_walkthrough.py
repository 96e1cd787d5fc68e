"""docs/getting-started.md, step by step. KERNALIN_DECODER may name an installed command."""

import json
import sys

from support import DECODER, ROOT, kernalin, line_with, report_on

SCRIPT = ROOT / "samples/walkthrough/train.py"


def test_each_fix_is_advised_and_then_confirmed(gpu_job):
    def record(*switches, **variables):
        command = [DECODER, "run", "--", sys.executable, SCRIPT, *switches]
        print(gpu_job.run(*command, preload=None, **variables).stderr)
        return {f["rule"]: f for f in report_on(gpu_job.traces)["findings"][::-1]}

    def change_in(name):
        print(kernalin("diff", gpu_job.traces).stdout)
        measures = json.loads(kernalin("diff", "--json", gpu_job.traces).stdout)["measures"]
        (measure,) = (each for each in measures if each["name"] == name)
        return measure["change"] if measure["above_noise"] else 0

    found = record()
    assert found["allocation-churn"]["site"]["line"] == line_with(SCRIPT, "empty_cache")
    found = record("--keep-cache")
    assert change_in("step-time") < 0
    assert found["host-sync"]["site"]["line"] == line_with(SCRIPT, "loss.item()")
    found = record("--keep-cache", "--log-rarely")
    assert change_in("step-time") < 0
    assert "expandable_segments:True" in found["fragmentation"]["advice"]
    record("--keep-cache", "--log-rarely", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
    assert change_in("peak-memory") < 0

"""docs/getting-started.md, step by step. KERNALIN_DECODER may name an installed command."""

import json
import sys

from support import DECODER, ROOT, kernalin, line_with, report_on, warnings_of

SCRIPT = ROOT / "samples/walkthrough/train.py"


def test_each_fix_is_advised_and_then_confirmed(gpu_job):
    def record(*switches, **variables):
        """Gives the report's warnings, and what has changed by more than the noise."""
        command = [DECODER, "run", "--", sys.executable, SCRIPT, *switches]
        print(gpu_job.run(*command, preload=None, **variables).stderr)
        changes = {}
        if len(gpu_job.files) > 1:
            print(kernalin("diff", gpu_job.traces).stdout)
            measures = json.loads(kernalin("diff", "--json", gpu_job.traces).stdout)["measures"]
            changes = {each["name"]: each["change"] for each in measures if each["above_noise"]}
        return warnings_of(report_on(gpu_job.traces)), changes

    expandable = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    stages = [
        record(),
        record("--keep-cache"),
        record("--keep-cache", **expandable),
        record("--keep-cache", "--log-rarely", **expandable),
    ]
    churn, fragmentation, sync = (warnings[0] for warnings, _ in stages[:3])
    assert (churn["rule"], fragmentation["rule"]) == ("allocation-churn", "fragmentation")
    assert churn["site"]["line"] == line_with(SCRIPT, "empty_cache")
    assert stages[1][1]["step-time"] < 0
    assert "expandable_segments:True" in fragmentation["advice"]
    assert stages[2][1]["peak-memory"] < 0
    assert (sync["rule"], sync["site"]["line"]) == ("host-sync", line_with(SCRIPT, "loss.item()"))
    assert stages[3][1]["step-time"] < 0

"""The rules about a busy GPU, and FLOPs, against reruns and PyTorch's own count.

Needs a Hopper GPU to itself. KERNALIN_KEEP=FOLDER keeps the runs, and KERNALIN_RECORDED=FOLDER
judges those again without a GPU. `-s` shows the figures.
"""

import functools
import json
import os
import sys
from pathlib import Path

import pytest
from support import ROOT, Job, report_on, warnings_of

RULES = {"tensor-cores-unused", "unfused-kernels", "memory-layout", "recomputation"}
RULES |= {"gpu-underused", "dominant-kernel", "atomics"}
# A job, the same with the advice taken, and the finding's rule and cause.
FIXES = [
    ("gpt2", "gpt2+gelu", "unfused-kernels", "activation"),
    ("gpt2+gelu", "gpt2+pad+gelu", "tensor-cores-unused", "alignment"),
    ("bert", "bert+pad", "tensor-cores-unused", "alignment"),
    ("blocks+odd", "blocks", "tensor-cores-unused", "alignment"),
    ("blocks+fp32", "blocks+fp32+tf32", "tensor-cores-unused", "precision"),
    ("blocks+own_norm", "blocks", "unfused-kernels", "norm"),
    ("blocks+own_attention", "blocks", "unfused-kernels", "attention"),
    ("blocks+own_activation", "blocks", "unfused-kernels", "elementwise"),
    ("blocks+checkpoint", "blocks", "recomputation", "checkpointing"),
    ("resnet+batch+nchw", "resnet+batch", "memory-layout", "nchw"),
    ("lookup", "lookup+embedding", "dominant-kernel", "memory"),
    ("running_sum", "running_sum+inner", "dominant-kernel", "memory"),
]
TUNED = ["gpt2+pad+gelu+fused", "gpt2+pad+gelu+fused+compile", "resnet+graphs", "llama+graphs"]
REFERENCES = ["gpt2", "resnet", "llama"]
GRAPHS = ["graphed", "graphed+small"]
JOBS = {job for fix in FIXES for job in fix[:2]} | {*TUNED, *REFERENCES, *GRAPHS}
JOBS |= {f"{job}+flops" for job in REFERENCES} | {f"{job}+timeline" for job in GRAPHS}
JOBS |= {"gpt2+profile", "vision+vit_b_16"}


class Runs:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.report = functools.cache(lambda job: report_on(self.folder / job))

    def truth(self, job):
        return json.loads((self.folder / job / "truth.json").read_text())

    def device(self, job):
        return self.report(job)["processes"][0]["devices"][0]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = os.environ.get("KERNALIN_RECORDED")
    if not folder:
        folder = os.environ.get("KERNALIN_KEEP") or tmp_path_factory.mktemp("runs")
        script = ROOT / "test/gpu/jobs/busy_runs.py"
        Job(folder).run(sys.executable, script, folder, *sorted(JOBS))
    return Runs(folder)


@pytest.mark.parametrize(("job", "fixed", "rule", "cause"), FIXES)
def test_the_gain_is_what_the_fix_saves(runs, job, fixed, rule, cause):
    (finding,) = (
        each
        for each in warnings_of(runs.report(job))
        if (each["rule"], each["metrics"].get("cause")) == (rule, cause)
    )
    saved_ms = runs.truth(job)["step_ms"] - runs.truth(fixed)["step_ms"]
    print(f"{job}: predicted {finding['metrics']['gain_ms_per_step']:.1f} ms, saved {saved_ms:.1f}")
    assert finding["metrics"]["gain_ms_per_step"] == pytest.approx(saved_ms, rel=0.25)


def test_the_advice_nearly_doubles_gpt2s_speed(runs):
    assert runs.truth("gpt2")["step_ms"] / runs.truth("gpt2+pad+gelu+fused")["step_ms"] >= 1.9


@pytest.mark.parametrize("job", [*TUNED, "blocks", "bert+pad", "vision+vit_b_16"])
def test_a_tuned_job_gets_no_warning_from_these_rules(runs, job):
    assert not RULES & {finding["rule"] for finding in warnings_of(runs.report(job))}


@pytest.mark.parametrize("job", [*REFERENCES, "resnet+graphs", "gpt2+profile/profile.json.gz"])
def test_the_flops_are_flop_counter_modes(runs, job):
    counted = runs.truth(job.split("+")[0] + "+flops")["flops"]
    assert runs.device(job)["compute"]["flops_per_step"] == pytest.approx(counted, rel=0.02)


def test_recomputed_flops_are_counted_apart(runs):
    plain, again = (runs.device(job)["compute"] for job in ("blocks", "blocks+checkpoint"))
    assert again["flops_per_step"] == pytest.approx(plain["flops_per_step"], rel=0.001)
    assert plain["recomputed_flops_per_step"] == 0
    assert 0.2 < again["recomputed_flops_per_step"] / again["flops_per_step"] < 1 / 3


@pytest.mark.parametrize("job", GRAPHS)
def test_a_graphs_lines_have_the_shares_that_timeline_mode_measures(runs, job):
    estimated, measured = (
        {line["site"]["line"]: line["share"] for line in runs.device(name)["time"]["lines"]}
        for name in (job, f"{job}+timeline")
    )
    for line in list(measured)[:5]:
        assert estimated[line] == pytest.approx(measured[line], abs=0.05)


def test_inductors_kernels_lead_back_to_the_models_lines(runs):
    kernels = runs.device("gpt2+pad+gelu+fused+compile")["time"]["kernels"]
    places = [k["site"]["inside"] for k in kernels if k["name"].startswith("triton_")]
    inside = [place["file"] for place in places]
    assert len({(place["file"], place["line"]) for place in places}) > 2
    assert all("transformers" in file for file in inside)

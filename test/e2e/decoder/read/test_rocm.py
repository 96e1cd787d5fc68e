"""Profiles from AMD's GPUs: the same jobs as on CUDA, with ROCm's names."""

import itertools
import json
import re

import pytest
from composer import MS, US, loop
from support import events_of, kernalin, report_on, status_of, warnings_of

LAUNCHES = ("Launch", "ExtLaunch", "ModuleLaunch", "ExtModuleLaunch", "HccModuleLaunch")
MI300X = {"id": 0, "name": "AMD Instinct MI300X", "numSms": 304}


def on_rocm(events):
    """Its copies do not say what is pinned, its kernels may lack grids, and GPU 0 is device 2."""
    launches = itertools.cycle(LAUNCHES)
    for event in events:
        name = re.sub("cudaLaunch", lambda _: f"hip{next(launches)}", event["name"])
        name = name.replace("cuda", "hip")
        name = name.replace("(Pageable)", "(Host -> Device)")
        arguments = {key: value for key, value in event["args"].items() if key != "grid"}
        yield event | {"name": name, "args": arguments | {"device": 2}}


def write(path, step, convert=on_rocm):
    events = list(convert(loop(step, "profile", 0.3).profile))
    path.write_text(json.dumps({"deviceProperties": [MI300X], "traceEvents": events}))
    return path


def tiny_kernels(job):
    job.launch(10, 200)


def syncs(job):
    for _ in range(20):
        job.large_launch(11, gpu=60 * US)
        job.item(12)
        job.spend(30 * US)


def starved(job):
    job.load(11, 5 * MS)
    job.large_launch(12, gpu=100 * US, count=10)
    job.item(13)


def healthy(job):
    job.large_launch(12, gpu=40 * US, count=100, name="Cijk_Alik_Bljk_B_BS_BH_MT256x256x64")
    job.sync()


@pytest.mark.parametrize(
    ("step", "rule"),
    [
        (tiny_kernels, "launch-overhead"),
        (syncs, "host-sync"),
        (starved, "host-starvation"),
        (healthy, None),
    ],
)
def test_the_findings_are_cudas_in_rocms_terms(tmp_path, step, rule):
    def found(report):
        return [(f["rule"], f["site"], f["metrics"]["gain_share"]) for f in warnings_of(report)]

    path = write(tmp_path / "rocm.json", step)
    cuda, rocm = report_on(write(tmp_path / "cuda.json", step, list)), report_on(path)
    assert found(rocm) == found(cuda)
    assert [name for name, *_ in found(rocm)][:1] == ([rule] if rule else [])
    assert rocm["processes"][0]["counts"] == cuda["processes"][0]["counts"]
    assert status_of(rocm, "pageable-copy") == "unavailable"
    text = " ".join(kernalin("report", "--all", path).stdout.split())
    assert "on AMD Instinct MI300X" in text
    assert not [word for word in ("CUDA", "KERNALIN_", "kernalin run") if word in text]


@pytest.mark.parametrize(
    ("kernels", "rule", "advice"),
    [
        (["Cijk_Alik_Bljk_SB_Bias_MT64x16x32"], "tensor-cores-unused", "Use torch.autocast"),
        (
            ["batched_transpose_32x32_half", "igemm_fwd_gtcx3_nhwc_bf16"],
            "memory-layout",
            "Set PYTORCH_MIOPEN_SUGGEST_NHWC=1",
        ),
    ],
)
def test_the_advice_is_for_amds_libraries(tmp_path, kernels, rule, advice):
    def step(job):
        for name in kernels:
            job.large_launch(12, gpu=MS, count=4, name=name)
        job.sync()

    (finding,) = warnings_of(report_on(write(tmp_path / "rocm.json", step)))
    assert (finding["rule"], finding["advice"][: len(advice)]) == (rule, advice)
    text = finding["title"] + finding["advice"]
    assert not [word for word in ("Tensor Core", "TF32", "cuDNN") if word in text]


def test_some_launches_give_their_grid_in_threads(tmp_path):
    def with_grids(events):
        for event in on_rocm(events):
            yield event | {"args": event["args"] | {"grid": [1024, 8, 1], "block": [256, 1, 1]}}

    events = events_of(write(tmp_path / "rocm.json", tiny_kernels, with_grids))
    grids = [event["grid"] for event in events if event["kind"] == "launch"]
    assert grids[: len(LAUNCHES)] == 3 * [[1024, 8, 1]] + 2 * [[4, 8, 1]]

"""torch.profiler's traces as people have them. test_idle_time.py tries the rules on them."""

import gzip
import json
import os
import random
from pathlib import Path

import pytest
from composer import MS, US, loop
from support import events_of, kernalin, report_on, status_of, warnings_of


def starved(job):
    job.load(11, 5 * MS)
    job.large_launch(12, gpu=100 * US, count=10, name="void at::gemm<128, Tile>(float*, int)")
    job.item(13)


@pytest.fixture(scope="module")
def events():
    return loop(starved, "profile", 0.06).profile


def read(folder, content, name="trace.json"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    report = report_on(path)
    del report["processes"][0]["path"]
    return report


def text_of(events, **options):
    return json.dumps({"schemaVersion": 1, "traceEvents": events, "traceName": "x"}, **options)


def in_2021(event):
    old = {
        "kernel": "Kernel",
        "gpu_memcpy": "Memcpy",
        "cuda_runtime": "Runtime",
        "user_annotation": "Operator",
    }
    return event | {"cat": old.get(event["cat"], event["cat"]), "tid": str(event["tid"])}


def since_1970(events):
    text = text_of([event | {"ts": f"<{event['ts'] + 1e8:013.3f}>"} for event in events])
    return text.replace('"<', "1700000").replace('>"', "")


FORMS = {
    "gzipped": lambda events: gzip.compress(text_of(events).encode()),
    "Windows": lambda events: "\ufeff" + text_of(events, indent=2).replace("\n", "\r\n"),
    "tabs": lambda events: "\n\n" + text_of(events, indent="\t", separators=(" ,", " : ")),
    "sorted keys": lambda events: text_of(events, sort_keys=True, separators=(",", ":")),
    "reversed": lambda events: text_of([dict(reversed(e.items())) for e in reversed(events)]),
    "a bare list": json.dumps,
    "2021": lambda events: text_of([in_2021(event) for event in events]),
    "since 1970": since_1970,
    "nested arguments": lambda events: text_of(
        [
            e | {"args": e["args"] | {"x": {"name": "y", "correlation": [1, {"dur": 2}]}}}
            for e in events
        ]
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_saved_form_gives_the_same_report(tmp_path, events, form):
    plain = read(tmp_path, text_of(events))
    assert [finding["rule"] for finding in warnings_of(plain)] == ["host-starvation"]
    assert read(tmp_path, FORMS[form](events), "other") == plain


def test_what_a_profile_does_not_hold_is_unknown(tmp_path, events):
    report = read(tmp_path, text_of(events))
    (process,) = report["processes"]
    (device,) = process["devices"]
    assert (process["source"], process["pid"], process["counts"]["tensor_allocs"]) == (
        "profile",
        4242,
        None,
    )
    assert (device["peak_reserved_bytes"], device["ledger"]) == (None, None)
    assert device["time"]["kernels"][0]["name"] == "gemm<Tile>"
    assert status_of(report, "leak") == "unavailable"
    for command in (
        ["whatif"],
        ["report", "--at=peak"],
        ["export", "--format=snapshot", "-o", tmp_path / "out"],
    ):
        assert "profile" in kernalin(*command, tmp_path / "trace.json", status=2).stderr


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_file_gives_what_it_holds_with_a_warning(tmp_path, events, pack):
    whole = pack(text_of(events).encode())
    report = read(tmp_path, whole[: len(whole) * 3 // 4])
    (process,) = report["processes"]
    assert 50 <= process["counts"]["launches"] < 90
    assert "cut off" in process["notes"][0]
    assert [finding["rule"] for finding in warnings_of(report)] == ["host-starvation"]
    assert status_of(report, "host-sync") == "unavailable"


@pytest.mark.parametrize("category", ["cuda_profiler_range", "unknown"])
def test_a_profile_with_no_kernel_records_is_not_idle(tmp_path, events, category):
    events = [e | {"cat": category} if "stream" in e["args"] else e for e in events]
    report = read(tmp_path, text_of(events))
    (process,) = report["processes"]
    assert (report["findings"], process["devices"][0]["gpu_busy_ns"]) == ([], None)
    assert ("profiler_metrics" in process["notes"][0]) == (category != "unknown")
    assert "idle" not in kernalin("report", "--all", tmp_path / "trace.json").stdout


def test_a_cut_before_the_gpus_events_does_not_look_like_an_idle_gpu(tmp_path, events):
    text = text_of(sorted(events, key=lambda event: "stream" in event["args"]))
    report = read(tmp_path, text[: text.index('"kernel"')])
    assert report["findings"] == []
    assert report["processes"][0]["devices"][0]["gpu_busy_ns"] is None


def test_invalid_json_costs_only_its_own_events(tmp_path, events):
    text = text_of(events).replace('"bytes": 4', '"bytes": 4, "memory bandwidth (GB/s)": inf', 2)
    (process,) = read(tmp_path, text)["processes"]
    whole = read(tmp_path, text_of(events))["processes"][0]
    assert process["counts"]["activities"] == whole["counts"]["activities"] - 2
    assert "in 2 places" in process["notes"][0]


def test_damage_never_crashes_it(tmp_path, events):
    draw = random.Random(1)
    numbers = [
        "-1",
        "0",
        "1e999",
        "9" * 30,
        "-" + "9" * 18,
        "4611686018427387",
        "null",
        '""',
        "[]",
        "{}",
    ]
    for _ in range(40):
        spoilt = json.loads(json.dumps(events))
        for event in draw.sample(spoilt, 12):
            holder = draw.choice([event, event["args"] or event])
            holder[draw.choice(list(holder))] = f"<{draw.randrange(len(numbers))}>"
        text = text_of(spoilt)
        for index, number in enumerate(numbers):
            text = text.replace(f'"<{index}>"', number)
        (tmp_path / "spoilt").write_text(text)
        assert kernalin("report", "--all", tmp_path / "spoilt").stderr == ""


def test_a_folder_is_searched_for_profiles_and_not_for_other_json(tmp_path, events):
    (tmp_path / "config.json").write_text('{"lr": 0.1}')
    for rank in (0, 1):
        content = {
            "distributedInfo": {"rank": rank, "pg_config": [{"rank": 9}]},
            "traceEvents": events,
        }
        (tmp_path / f"{rank}.pt.trace.json.gz").write_bytes(
            gzip.compress(json.dumps(content).encode())
        )
    report = report_on(tmp_path)
    assert (sorted(process["rank"] for process in report["processes"]), report["unread"]) == (
        [0, 1],
        [],
    )


def test_pytorchs_own_export_gives_lines_steps_and_forward_lines(torch_job):
    """The stand-in has no CUPTI for it, so a launch is put into each operator of note."""
    torch_job.python("""
        import torch
        from torch.profiler import ProfilerActivity, profile, schedule
        def model(weights):  # model
            return torch.tanh(weights).sum()
        weights = torch.ones(8, requires_grad=True)
        plan = schedule(wait=0, warmup=1, active=3, repeat=1)
        with profile(activities=[ProfilerActivity.CPU], with_stack=True, schedule=plan) as profiler:
            for _ in range(4):
                model(weights).backward()
                profiler.step()
        profiler.export_chrome_trace("trace.json")
    """, preload=None)  # fmt: skip
    path = torch_job.folder / "trace.json"
    content = json.loads(path.read_text())
    operators = [
        e for e in content["traceEvents"] if e["name"] in ("aten::tanh", "aten::tanh_backward")
    ]
    for number, operator in enumerate(operators, 1):
        call = operator | {
            "cat": "cuda_runtime",
            "name": "cudaLaunchKernel",
            "args": {"correlation": number},
        }
        call |= {"ts": operator["ts"] + operator["dur"] / 2, "dur": 0.01}
        content["traceEvents"] += [
            call,
            call | {"cat": "kernel", "name": operator["name"], "pid": 0, "dur": 1},
        ]
    path.write_text(json.dumps(content))
    (process,) = report_on(path)["processes"]
    (line,) = process["devices"][0]["time"]["lines"]
    assert (process["steps"]["source"], process["steps"]["count"]) == ("profiler", 3)
    assert (line["site"]["line"], line["site"]["function"]) == (torch_job.line("# model"), "model")
    assert (line["gpu_ns"], line["backward_ns"]) == (6000, 3000)
    assert {e["site"]["backward_node"] for e in events_of(path) if e["kind"] == "launch"} == {
        None,
        "TanhBackward0",
    }


# Span and busy time in microseconds, and the rule of the first warning.
PUBLIC = {
    "tracelens_h100_bert": (3907.825, 309.437, "launch-overhead"),
    "tracelens_h100_qwen": (49652.832, 45647.300, "unfused-kernels"),
    "kineto_resnet50_workers0": (996477, 603558, "host-starvation"),
    "hta_alexnet_syncs": (16025575, 49758, None),
    "hta_nccl_rank0of2": (660551.005, 157500.014, "launch-overhead"),
    "hta_multirank/rank-0": (1222847, 547656, None),
    "hta_multirank/rank-1": (1231186, 580050, None),
    "tracelens_mi300_bert": (3495.976, 390.748, "launch-overhead"),
    "hta_mi250_minitoy": (8911.887, 149.042, None),
    "hta_counters_only": (None, None, None),
}
LAUNCHES = {"tracelens_mi300_bert": 60, "hta_mi250_minitoy": 14, "hta_counters_only": 77}


@pytest.mark.skipif(
    not os.environ.get("KERNALIN_PROFILES"), reason="KERNALIN_PROFILES names no folder"
)
@pytest.mark.parametrize("name", PUBLIC)
def test_a_real_profile(name):
    report = report_on(Path(os.environ["KERNALIN_PROFILES"]) / f"{name}.json.gz")
    (device,) = report["processes"][0]["devices"]
    span_us, busy_us, rule = PUBLIC[name]
    assert (device["gpu_span_ns"], device["gpu_busy_ns"]) == (
        span_us and round(span_us * US),
        busy_us and round(busy_us * US),
    )
    if name in LAUNCHES:
        assert report["processes"][0]["counts"]["launches"] == LAUNCHES[name]
    assert next((finding["rule"] for finding in warnings_of(report)), None) == rule
    if rule == "host-starvation":  # Kineto's own plugin gives this share
        assert report["findings"][0]["metrics"]["gain_share"] == pytest.approx(0.3337, abs=0.01)

"""Reading PyTorch's memory snapshots, and writing them."""

import gzip
import json
import os
import pickle
import pickletools
import random
from pathlib import Path

import pytest
from support import (
    HOSTS,
    MIB,
    PRELUDE,
    PYTHON,
    ROOT,
    TRACES,
    findings_of,
    kernalin,
    ledger_at,
    report_on,
    status_of,
    warnings_of,
    whatif,
)

GPT2 = TRACES / "gpt2_train.kernalin"
WORK = f"""
    import random, sys
    sys.path.insert(0, "{HOSTS}")
    from allocator_exercise import churn
    def dump(name="snapshot.pickle"):
        torch.cuda.memory._dump_snapshot(name)
        print(json.dumps(torch.cuda.memory_stats()))
"""
RECORD = '    torch.cuda.memory._record_memory_history(stacks="python")\n'


def device_of(path):
    return report_on(path)["processes"][0]["devices"][0]


@pytest.mark.parametrize(
    "conf", ["", "expandable_segments:True", "max_split_size_mb:24", "roundup_power2_divisions:4"]
)
@pytest.mark.parametrize("start", ["from empty", "mid-run"])
def test_a_snapshot_has_pytorchs_own_figures(warm_job, conf, start):
    before = "    early = churn(random.Random(1), 800); torch.cuda.reset_peak_memory_stats()\n"
    after = "    kept = churn(random.Random(2), 1500); early = None\n"
    after += "    kept += churn(random.Random(3), 500); dump()"
    source = WORK + (before if start == "mid-run" else "") + RECORD + after
    warm_job.python(PRELUDE + source, PYTORCH_CUDA_ALLOC_CONF=conf, preload=None)
    stats, path = json.loads(warm_job.stdout), warm_job.folder / "snapshot.pickle"
    device, ledger = device_of(path), ledger_at(path, "end")
    assert device["peak_reserved_bytes"] == stats["reserved_bytes.all.peak"]
    assert device["peak_allocated_bytes"] == stats["allocated_bytes.all.peak"]
    assert ledger["live_bytes"] + ledger["rounding_bytes"] == stats["allocated_bytes.all.current"]
    recorded = whatif(path, "--conf", conf)["recorded"]
    assert (recorded["conf"], recorded["error_bytes"], recorded["exact"]) == (conf, 0, True)


def test_an_oom_under_a_fraction_needs_the_limit(warm_job):
    warm_job.python(PRELUDE + WORK + RECORD + """
    torch.cuda.set_per_process_memory_fraction(6000 / 16384)
    mib(4096)
    kept = torch.empty(8 << 20, dtype=torch.uint8, device="cuda")  # pins
    try:
        mib(4096)
    finally:
        dump()
    """, preload=None, status=1)  # fmt: skip
    path = warm_job.folder / "snapshot.pickle"
    (unaided,) = warnings_of(report_on(path))
    assert (unaided["evidence"], unaided["metrics"]["shortfall_bytes"]) == ("estimated", None)
    (finding,) = warnings_of(report_on(path, "--memory-limit=6000MiB"))
    metrics = finding["metrics"]
    assert (metrics["cause"], metrics["fatal"], metrics["shortfall_bytes"]) == (
        "fragmentation",
        True,
        2192 * MIB,
    )
    assert (finding["site"]["line"], metrics["conf"]) == (
        warm_job.line("# pins"),
        "expandable_segments:True",
    )
    assert whatif(path, "--conf=", "--memory-limit=6000MiB")["oom"]
    assert not whatif(path, "--conf=", "--memory-limit=9000MiB")["oom"]


def test_a_snapshot_of_a_full_card_shows_its_own_limit(warm_job):
    source = (
        WORK
        + RECORD
        + "    kept = mib(3000)\n    with contextlib.suppress(RuntimeError): mib(3000)\n    dump()"
    )
    warm_job.python(
        PRELUDE + source, preload=None, STANDIN_MEMORY_MIB=5400, STANDIN_CONTEXT_MIB=400
    )
    path = warm_job.folder / "snapshot.pickle"
    for options in ([], ["--memory-limit=5400MiB"]):
        (finding,) = warnings_of(report_on(path, *options))
        assert (finding["metrics"]["cause"], finding["metrics"]["shortfall_bytes"]) == (
            "capacity",
            1000 * MIB,
        )
    assert whatif(path, "--conf=")["memory_limit_bytes"] == 5000 * MIB


def test_a_leak_shows_in_a_snapshot(warm_job):
    source = (ROOT / "samples/pytorch/leak.py").read_text()
    source = source.replace(
        "    main()", "    torch.cuda.memory._record_memory_history()\n    main()\n"
    )
    warm_job.python(source + "    torch.cuda.memory._dump_snapshot('leak.pkl')", preload=None)
    (finding,) = findings_of(report_on(warm_job.folder), "leak")
    assert finding["site"]["line"] == warm_job.line("the problem")
    assert finding["metrics"]["bytes_per_step"] == pytest.approx(64 * MIB, rel=0.01)


FRAMES = [
    {"filename": "??", "line": 0, "name": "at::empty()"},
    {
        "filename": "C:\\env\\Lib\\site-packages\\torch\\nn\\modules\\linear.py",
        "line": 5,
        "name": "forward",
    },
    {"filename": "C:\\work\\train\x1b.py", "line": 12, "name": "main"},
]


def small_snapshot():
    block = {
        "size": 4 * MIB,
        "requested_size": 4 * MIB - 9,
        "state": "active_allocated",
        "frames": FRAMES,
    }
    blocks = [block, {"size": 16 * MIB, "state": "inactive"}]
    segment = {
        "device": 0,
        "address": 1 << 40,
        "total_size": 20 * MIB,
        "stream": 0,
        "blocks": blocks,
    }
    events = [
        {
            "action": "segment_alloc",
            "addr": 1 << 40,
            "size": 20 * MIB,
            "stream": 0,
            "frames": FRAMES,
        },
        {"action": "from the future", "unknown": {1, 2.5, None, b"bytes"}},
        {"action": "alloc", "addr": 1 << 40, "size": 4 * MIB - 9, "stream": 0, "frames": FRAMES},
    ]
    return {"segments": [segment], "device_traces": [events], "new": {"key": [(1, 2, 3, 4), -5]}}


def written(folder, data, name="file"):
    (folder / name).write_bytes(data if isinstance(data, bytes) else pickle.dumps(data))
    return folder / name


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_protocol_plain_or_gzipped(tmp_path, protocol, pack):
    snapshot = small_snapshot()
    if protocol < 4:  # which has no plain sets
        del snapshot["device_traces"][0][1]["unknown"]
    path = written(tmp_path, pack(pickle.dumps(snapshot, protocol)))
    report = report_on(path)
    device = report["processes"][0]["devices"][0]
    assert (device["peak_requested_bytes"], device["peak_reserved_bytes"]) == (
        4 * MIB - 9,
        20 * MIB,
    )
    assert report["processes"][0]["counts"]["launches"] is None
    assert status_of(report, "launch-overhead") == "unavailable"
    assert "train\\x1b.py:12 " in kernalin("report", path).stdout
    assert "Windows" in whatif(path, "--conf=expandable_segments:True")["ruled_out"]


@pytest.mark.parametrize(
    "wrap", [lambda segments: {"segments": segments}, list], ids=["dict", "list"]
)
def test_the_2023_schema_has_a_last_state_and_no_peak(tmp_path, wrap):
    segments = small_snapshot()["segments"]
    history = [{"addr": 1 << 40, "real_size": 1000, "frames": FRAMES}]
    segments[0]["blocks"][0] = {"size": 4 * MIB, "state": "active_allocated", "history": history}
    path = written(tmp_path, wrap(segments))
    device = device_of(path)
    assert (device["peak_requested_bytes"], device["peak_reserved_bytes"]) == (None, None)
    assert (device["ledger"]["moment"], device["ledger"]["live_bytes"]) == ("end", 1000)
    assert device["ledger"]["owners"][0]["site"]["line"] == 12
    assert {check["status"] for check in report_on(path)["checks"]} == {"unavailable"}
    assert "_record_memory_history" in kernalin("whatif", path, status=2).stderr


def test_events_that_contradict_the_segments_clear_nothing(tmp_path):
    snapshot = small_snapshot()
    snapshot["device_traces"][0].append(snapshot["device_traces"][0][-1])
    report = report_on(written(tmp_path, snapshot))
    assert report["processes"][0]["devices"][0]["peak_reserved_bytes"] is None
    assert status_of(report, "fragmentation") == "unavailable"


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("protocol", [2, 4])
def test_no_code_is_run(tmp_path, protocol):
    snapshot = small_snapshot() | {"trap": Trap(tmp_path / "ran")}
    path = written(tmp_path, pickle.dumps(snapshot, protocol))
    assert "would run code" in kernalin("report", path, status=2).stderr
    assert not (tmp_path / "ran").exists()


START = b"\x80\x04"
HUGE = {"device": 0, "address": 0, "total_size": 1 << 55, "is_expandable": True, "blocks": []}


@pytest.mark.parametrize(
    ("content", "why"),
    [
        pytest.param(lambda: START + b"](" * 100, "64 levels", id="nested by marks"),
        pytest.param(lambda: START + b"]" * 100 + b"a" * 99 + b".", "64 levels", id="nested lists"),
        pytest.param(lambda: START + b"N" + b"\x85" * 100 + b".", "64 levels", id="nested tuples"),
        pytest.param(lambda: START + b"\x8d" + bytes([255] * 8), "1 MiB", id="a long string"),
        pytest.param(lambda: START + b"Nr\xff\xff\xff\x0f.", "damaged", id="a far memo"),
        pytest.param(
            lambda: gzip.compress(START + b"N" * (1 << 24), 1), "held no snapshot data", id="a bomb"
        ),
        pytest.param(lambda: pickle.dumps(small_snapshot())[:-20], "cut off", id="cut off"),
        pytest.param(lambda: {"weights": [1, 2]}, "_dump_snapshot", id="something else"),
        pytest.param(lambda: {"segments": [HUGE]}, "more memory than any GPU", id="a vast segment"),
        pytest.param(lambda: {"segments": [HUGE | {"total_size": -1}]}, "plausible", id="negative"),
        pytest.param(
            lambda: {"segments": [HUGE | {"device": 99}]}, "64 devices", id="a far device"
        ),
        pytest.param(lambda: {"segments": [], "device_traces": [[1]]}, "events", id="no events"),
    ],
)
def test_what_is_refused_is_explained(tmp_path, content, why):
    assert why in kernalin("report", written(tmp_path, content()), status=2).stderr


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    path = written(tmp_path, small_snapshot())
    os.truncate(path, 9 << 30)
    try:
        assert "8 GiB" in kernalin("report", path, status=2).stderr
    finally:
        path.unlink()  # pytest keeps its folders, and a copy of one need not stay sparse


def exported(folder, trace, *options):
    kernalin("export", "--format", "snapshot", trace, "-o", folder / "out.pickle", *options)
    return folder / "out.pickle"


def damage_bytes(draw, data):
    data = bytearray(data)
    for _ in range(draw.randint(1, 6)):
        data[draw.randrange(2, len(data))] = draw.randrange(256)
    return bytes(data)


def damage_values(draw, data):
    snapshot = pickle.loads(data)
    things = snapshot["device_traces"][0] + snapshot["segments"]
    things += [block for segment in snapshot["segments"] for block in segment["blocks"]]
    for thing in draw.sample(things, draw.randint(1, 4)):
        key = draw.choice(list(thing))
        thing[key] = draw.choice(
            [0, 1, 513, 1 << 21, 1 << 55, "oom", draw.choice(things).get(key, 0)]
        )
    return snapshot


@pytest.mark.parametrize("damage", [damage_bytes, damage_values])
def test_damage_never_crashes_a_command(tmp_path, damage):
    data = exported(tmp_path, TRACES / "allocation_churn.kernalin", "--last=150").read_bytes()
    draw, statuses = random.Random(5), set()
    for _ in range(int(os.environ.get("KERNALIN_SEEDS", "1")) * 40):
        path = written(tmp_path, damage(draw, data))
        for command in (
            ["report", "--all"],
            ["whatif"],
            ["export", "--format=snapshot", "-o/dev/null"],
        ):
            statuses.add(kernalin(*command, path, status=None).returncode)
    assert statuses == {0, 2}


# As torch/utils/viz/MemoryViz.js has them.
VIEWER_OPCODES = {
    "PROTO", "FRAME", "STOP", "MARK", "MEMOIZE", "BINPUT", "LONG_BINPUT", "BINGET", "LONG_BINGET",
    "EMPTY_DICT", "EMPTY_LIST", "EMPTY_TUPLE", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3", "APPEND",
    "APPENDS", "SETITEM", "SETITEMS", "BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT",
    "BINUNICODE", "SHORT_BINUNICODE", "NEWTRUE", "NEWFALSE",
}  # fmt: skip


def without(keys, things):
    return [{key: value for key, value in thing.items() if key not in keys} for thing in things]


@pytest.mark.parametrize("conf", ["", "expandable_segments:True"])
def test_a_killed_job_gets_the_snapshot_that_pytorch_would_have_dumped(warm_job, conf):
    warm_job.python(PRELUDE + WORK + RECORD + """
    kept = churn(random.Random(2), 1500)
    with contextlib.suppress(RuntimeError):
        mib(1 << 20)
    kept += churn(random.Random(3), 300)
    last = torch.empty(77, device="cuda")  # last
    dump()
    os.kill(os.getpid(), 9)
    """, status=-9, PYTORCH_CUDA_ALLOC_CONF=conf, STANDIN_EVENT_LAG=9)  # fmt: skip
    data = exported(warm_job.folder, warm_job.traces).read_bytes()
    ours, theirs = (
        pickle.loads(data),
        pickle.loads((warm_job.folder / "snapshot.pickle").read_bytes()),
    )
    assert {opcode.name for opcode, _, _ in pickletools.genops(data)} <= VIEWER_OPCODES

    def events(snapshot):
        trace = [event for event in snapshot["device_traces"][0] if event["action"] != "snapshot"]
        return without({"frames", "time_us", "compile_context", "user_metadata"}, trace)

    def blocks(snapshot):
        listed = [block for segment in snapshot["segments"] for block in segment["blocks"]]
        return [(block["address"], block["size"], block["state"]) for block in listed]

    assert events(ours) == events(theirs)
    assert blocks(ours) == blocks(theirs)
    skipped = {"frames", "blocks"}
    assert without(skipped, ours["segments"]) == without(skipped, theirs["segments"])
    last = [event for event in ours["device_traces"][0] if event["action"] == "alloc"][-1]
    assert last["frames"][0]["line"] == warm_job.line("# last")

    warm_job.run(PYTHON, "-c", """if True:
        import pickle, torch.cuda._memory_viz as viz
        data = pickle.load(open("out.pickle", "rb"))
        print(viz.segsum(data), viz.trace(data))
        print(len(viz.trace_plot(data)), len(viz.segment_plot(data)))
        print(viz.memory(data, str), viz.segments(data, str))
    """, preload=None)  # fmt: skip
    assert "job.py" in warm_job.stdout
    assert "total_reserved" in warm_job.stdout


def test_an_export_reads_back_the_same(tmp_path):
    def essentials(path):
        (process,) = report_on(path)["processes"]
        device = process["devices"][0]
        peaks = [value for key, value in device.items() if key.startswith(("peak_re", "peak_al"))]
        return peaks, process["steps"]["count"], device["ledger"]["owners"][0]["site"]["line"]

    assert essentials(exported(tmp_path, GPT2)) == essentials(GPT2)
    assert (
        report_on(exported(tmp_path, GPT2, "--last=500"))["processes"][0]["counts"]["events"] == 500
    )


def test_an_export_destroys_nothing(tmp_path):
    trace = written(tmp_path, GPT2.read_bytes(), "a.kernalin")
    other = written(tmp_path, (TRACES / "fragmentation.kernalin").read_bytes(), "b.kernalin")
    for target in (trace, other):
        before = target.read_bytes()
        assert (
            "another file"
            in kernalin("export", "--format=snapshot", trace, "-o", target, status=2).stderr
        )
        assert target.read_bytes() == before
    assert (
        "folder"
        in kernalin(
            "export", "--format=snapshot", "--run=all", tmp_path, "-o", tmp_path / "x", status=2
        ).stderr
    )
    assert (
        "cannot be written"
        in kernalin("export", "--format=snapshot", trace, "-o/dev/full", status=2).stderr
    )
    assert "--format" in kernalin("export", trace, status=2).stderr
    kernalin("export", "--format=snapshot", "--run=all", tmp_path, "-o", tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*.pickle*")) == ["a.pickle", "b.pickle"]


# Files that are not ours to commit. docs/development.md says where each is from.
DATA = Path(os.environ.get("KERNALIN_SNAPSHOTS", "/nonexistent"))
VARLEN = {
    "default": ("", 6_218_055_680),
    "expandable_segments": ("expandable_segments:True", 3_655_335_936),
    "max_split_size_mb": ("max_split_size_mb:128", 13_824_425_984),
    "roundup_power2_divisions": ("roundup_power2_divisions:4", 5_337_251_840),
}
PEAKS = {
    "from_empty_tiny.pickle": (3_249_143_816, 3_781_165_056),
    "from_empty_windows_train.pickle": (1_783_664_516, 1_897_922_560),
    "midrun_train_2026.pickle": (12_426_629_128, 12_660_506_624),
    "legacy_history_oom_2023.pickle": (None, None),
} | {
    f"attention_varlen.{name}.pickle.gz": (3_463_062_304, peak)
    for name, (_, peak) in VARLEN.items()
}
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="KERNALIN_SNAPSHOTS names no folder")


@needs_data
@pytest.mark.parametrize("name", PEAKS)
def test_real_snapshots(name):
    device = device_of(DATA / name)
    assert (device["peak_requested_bytes"], device["peak_reserved_bytes"]) == PEAKS[name]
    if PEAKS[name][0]:
        assert whatif(DATA / name)["recorded"]["error_bytes"] == 0
    else:
        assert device["ledger"]["reserved_bytes"] == 11_844_714_496
    assert name.startswith("attention") or warnings_of(report_on(DATA / name)) == []


@needs_data
@pytest.mark.parametrize("name", VARLEN)
def test_each_real_run_predicts_the_others(name):
    confs = [f"--conf={conf}" for conf, _ in VARLEN.values()]
    settings = whatif(DATA / f"attention_varlen.{name}.pickle.gz", *confs)["settings"]
    assert [setting["peak_reserved_bytes"] for setting in settings] == [
        peak for _, peak in VARLEN.values()
    ]


@pytest.mark.parametrize("entries", [300, 500, 700, 1100, 1500, 100000])
def test_state_that_fills_up_once_is_no_leak(warm_job, entries):
    """As in LoRA: many small gradients and states, in a history that has lost its start."""
    warm_job.python(PRELUDE + WORK + f"""
    from small_models import *
    model = Model(layers=24, width=256).cuda()
    model.embed.requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters())
    torch.cuda.memory._record_memory_history(stacks="python", max_entries={entries})
    step(model, optimizer)
    dump("first.pickle")
    forward(model).backward()
    dump()
    """, preload=None)  # fmt: skip
    for name in ("first.pickle", "snapshot.pickle"):
        assert findings_of(report_on(warm_job.folder / name), "leak") == []


@pytest.mark.parametrize("empties", [True, False])
def test_a_snapshot_shows_segments_made_again_and_again(warm_job, empties):
    warm_job.python(PRELUDE + WORK + RECORD + f"""
    for _ in range(100):
        kept = [mib(64) for _ in range(4)]
        del kept
        if {empties}:
            torch.cuda.empty_cache()  # empties
    dump()
    """, preload=None)  # fmt: skip
    report = report_on(warm_job.folder / "snapshot.pickle")
    assert status_of(report, "allocation-churn") == ("found" if empties else "clean")
    for finding in findings_of(report, "allocation-churn"):
        assert ("empty_cache" in finding["advice"], finding["severity"]) == (True, "warning")
        assert finding["metrics"].get("gain_share") is None

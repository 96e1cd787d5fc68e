"""Traces from a real GPU. They are the fixtures of format version 1, and must always open whole."""

import collections
import statistics

import pytest
from support import ROOT, TRACES, events_of, kernalin, line_with, report_on, warnings_of

# Events, launches, tensor allocations, peak reserved bytes, steps.
CONTENTS = {
    "allocation_churn.kernalin": (32657, 6301, 5709, 853540864, 150),
    "allocation_churn_fixed.kernalin": (24135, 6301, 5709, 853540864, 150),
    "fragmentation.kernalin": (10258, 2409, 2410, 4297064448, 600),
    "fragmentation_fixed.kernalin": (10262, 2409, 2410, 2212495360, 600),
    "gpt2_train.kernalin": (245919, 50704, 63089, 14938013696, 45),
    "launch_overhead_fixed.kernalin": (6782, 772, 1541, 6291456, 300),
    "launch_overhead_killed.kernalin.gz": (613183, 153243, 153244, 2097152, 199),
}
PROBLEMS = {
    "fragmentation.kernalin": ("fragmentation", "fragmentation.py", 17),
    "allocation_churn.kernalin": ("allocation-churn", "allocation_churn.py", 19),
    "launch_overhead_killed.kernalin.gz": ("launch-overhead", "launch_overhead.py", 12),
}


@pytest.mark.parametrize("name", sorted(path.name for path in TRACES.glob("*.kernalin*")))
def test_it_opens_whole_and_gets_only_its_own_warning(name):
    report = report_on(TRACES / name)
    (process,) = report["processes"]
    counts = [process["counts"][key] for key in ("events", "launches", "tensor_allocs")]
    reserved = process["devices"][0]["peak_reserved_bytes"]
    assert (*counts, reserved, process["steps"]["count"]) == CONTENTS[name]
    assert (process["notes"], sum(process["losses"].values())) == ([], 0)
    assert process["ended"] == ("killed" if "killed" in name else "exit")
    found = [
        (f["rule"], f["site"]["file"].rpartition("/")[2], f["site"]["line"])
        for f in warnings_of(report)
    ]
    assert found == ([PROBLEMS[name]] if name in PROBLEMS else [])


def test_the_gain_predicted_for_churn_is_what_its_fix_saved():
    before, after = (
        report_on(TRACES / f"allocation_churn{end}.kernalin") for end in ("", "_fixed")
    )
    won_ns = (
        before["processes"][0]["steps"]["median_ns"] - after["processes"][0]["steps"]["median_ns"]
    )
    assert before["findings"][0]["metrics"]["gain_ms_per_step"] == pytest.approx(
        won_ns / 1e6, rel=0.25
    )


def test_the_gain_predicted_for_launch_overhead_is_what_its_fix_saved():
    before = report_on(TRACES / "launch_overhead_killed.kernalin.gz")
    after = report_on(TRACES / "launch_overhead_fixed.kernalin")
    steps = [report["processes"][0]["steps"] for report in (before, after)]
    metrics = before["findings"][0]["metrics"]
    assert [each["source"] for each in steps] == ["launch-pattern"] * 2
    assert (metrics["sequence_length"], round(metrics["sequence_repeats_per_step"])) == (3, 256)
    won_ns = steps[0]["median_ns"] - steps[1]["median_ns"]
    assert metrics["gain_ms_per_step"] == pytest.approx(won_ns / 1e6, rel=0.25)


def test_the_gain_predicted_for_fragmentation_is_what_its_fix_saved():
    before, after = (report_on(TRACES / f"fragmentation{end}.kernalin") for end in ("", "_fixed"))
    peaks = [
        report["processes"][0]["devices"][0]["peak_reserved_bytes"] for report in (before, after)
    ]
    assert before["findings"][0]["metrics"]["gain_bytes"] == pytest.approx(
        peaks[0] - peaks[1], rel=0.01
    )


@pytest.mark.parametrize("name", sorted(path.stem for path in (TRACES / "timed").iterdir()))
def test_a_sample_with_timed_kernels_gets_only_its_own_warning(name):
    report = report_on(TRACES / f"timed/{name}.kernalin")
    found = [(finding["rule"], finding["site"]["line"]) for finding in warnings_of(report)]
    if name.endswith("_fixed"):
        assert found == []
    else:
        line = line_with(ROOT / f"samples/pytorch/{name}.py", "the problem")
        assert found == [(name.replace("attention_plans", "autotuning").replace("_", "-"), line)]


@pytest.mark.parametrize("name", ["pageable_copy", "host_starvation", "attention_plans"])
def test_the_gain_predicted_from_timed_kernels_is_what_the_fix_saved(name):
    before, after = (report_on(TRACES / f"timed/{name}{end}.kernalin") for end in ("", "_fixed"))
    slow_ns, fast_ns = (report["processes"][0]["steps"]["median_ns"] for report in (before, after))
    gain_ms = before["findings"][0]["metrics"]["gain_ms_per_step"]
    assert gain_ms == pytest.approx((slow_ns - fast_ns) / 1e6, rel=0.1)


@pytest.mark.parametrize("name", ["gc_cycles", "gc_cycles_fixed"])
def test_the_steps_of_a_job_that_waits_only_at_its_end_fill_the_time_until_then(name):
    path = TRACES / f"timed/{name}.kernalin"
    events = events_of(path)
    _, warm, *rest = (event["ns"] for event in events if event["op"] == "optimizer_step")
    ended = max(event["ns"] for event in events if event["kind"] == "sync")
    steps = report_on(path)["processes"][0]["steps"]
    assert steps["steady"] == len(rest)
    assert steps["median_ns"] == pytest.approx((ended - warm) / len(rest), rel=0.01)


def test_a_cuda_programs_waits_keep_their_call_site_and_their_steps():
    report = report_on(TRACES / "cuda/waits.kernalin")
    (finding,) = warnings_of(report)
    assert finding["title"].startswith(
        "CPU-GPU syncs: waits (+0x3df99) copies a result to the CPU. With 101"
    )
    assert finding["lines"][0]["metrics"]["syncs_per_step"] == pytest.approx(100, abs=0.5)
    assert report["processes"][0]["steps"]["count"] == 600


def test_the_readme_shows_todays_report():
    screen = kernalin("report", TRACES / "busy/gpt2_train.kernalin").stdout
    assert screen[: screen.index("Next")] in (ROOT / "README.md").read_text()


def test_a_job_and_its_neighbour_have_no_more_than_all_of_the_time():
    """Together they have what NVML saw, which is just short of all of it."""
    path = TRACES / "timed/leak_fixed.kernalin"
    (process,) = report_on(path)["processes"]
    (device,) = process["devices"]
    (train,) = (phase for phase in process["phases"] if phase["kind"] == "train")
    activity = statistics.median(
        event["graphics_activity"]
        for event in events_of(path)
        if event["kind"] == "sample" and 0 < event["ns"] - train["start_ns"] < train["ns"]
    )
    time = device["time"]
    both = device["gpu_busy_share"] + time["neighbour_share"]
    assert both <= 1
    assert both == pytest.approx(activity, abs=0.001)
    assert sum(time["parts_ns"].values()) == pytest.approx(time["steady_ns"], abs=8)


def busy_ns_of(name):
    return report_on(TRACES / f"timed/{name}.kernalin")["processes"][0]["devices"][0]["gpu_busy_ns"]


def test_kernels_that_were_never_timed_get_the_time_that_they_slept():
    """The sample sleeps 48 times for 40 million cycles, and the H100 ran at 1.98 GHz."""
    assert busy_ns_of("pending_frees") == pytest.approx(48 * 40e6 / 1.98, rel=0.1)


def test_a_job_that_shares_its_gpu_is_busy_for_as_long_as_its_kernels_were_timed():
    """Another process ran for about 2 s of the 5.7 s in which the sample made no CUDA call."""
    events = events_of(TRACES / "timed/oom.kernalin")
    timings = collections.defaultdict(list)
    for event in events:
        if event["kind"] == "timing":
            timings[event["kernel"], event["grid"][0]].append(event["elapsed_ns"])
    timed_ns = sum(
        statistics.mean(timings[event["kernel"], event["grid"][0]])
        for event in events
        if event["kind"] == "launch"
    )
    assert busy_ns_of("oom") == pytest.approx(timed_ns, rel=0.1)

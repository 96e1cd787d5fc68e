"""A neighbour and the power cap, each against a measure of its own. `-s` shows the figures.

Needs the GPU to itself, and changes none of its settings.
"""

import json
import statistics

import pytest
from support import findings_of

NEIGHBOUR = """
    import sys, threading, time, torch
    duty = float(sys.argv[1])
    reader = threading.Thread(target=sys.stdin.readline)
    reader.start()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(1)
    print("running", flush=True)
    busy, began = 0, time.perf_counter()
    while duty and reader.is_alive():
        start.record()
        torch.cuda._sleep(2_000_000)
        end.record()
        end.synchronize()
        busy += start.elapsed_time(end) / 1000
        time.sleep(max(busy / duty - (time.perf_counter() - began), 0))
    reader.join()
    print(busy / (time.perf_counter() - began))
"""
LIGHT_JOB = """
    import time, torch
    data = torch.zeros(1 << 24, device="cuda")
    for _ in range(400):
        for _ in range(20):
            data.add_(1)
        torch.cuda.synchronize()
        time.sleep(0.008)
"""
# Random operands draw the most power. The job asks nvidia-smi for the truth as it goes.
HEAVY_JOB = """
    import json, os, subprocess, time, torch
    left, right = torch.randn(2, 8192, 8192, device="cuda", dtype=torch.bfloat16)
    time.sleep(0.5)
    reasons = ("sw_power_cap", "hw_slowdown", "sw_thermal_slowdown")
    fields = ",".join(["clocks.sm", *(f"clocks_event_reasons.{reason}" for reason in reasons)])
    witness = subprocess.Popen(
        ["nvidia-smi", f"--id=GPU-{torch.cuda.get_device_properties(0).uuid}", "--loop-ms=200",
         f"--query-gpu={fields}", "--format=csv,noheader,nounits"],
        stdout=subprocess.PIPE, text=True, env=os.environ | {"LD_PRELOAD": ""})
    rows = [witness.stdout.readline()]
    until = time.monotonic() + 10
    while time.monotonic() < until:
        for _ in range(20):
            left @ right
        torch.cuda.synchronize()
    witness.terminate()
    rows = [row.strip().split(", ") for row in rows + witness.stdout.readlines()]
    print(json.dumps([(int(row[0]), "Active" in row[1:]) for row in rows if len(row) == 4]))
"""


def beside_a_neighbour(job, duty, mode):
    """The report, and the share of the time that the neighbour measured for itself."""
    neighbour = job.start(*job.script(NEIGHBOUR, "neighbour.py"), str(duty), preload=None)
    assert neighbour.stdout.readline() == "running\n"
    report = job.python(LIGHT_JOB, KERNALIN_MODE=mode).report()
    return report, float(job.finish(neighbour).stdout)


@pytest.mark.parametrize("mode", ["flight", "timeline"])
@pytest.mark.parametrize("duty", [0.3, 0.6])
def test_a_busy_neighbour_is_named_with_no_more_than_its_share(gpu_job, duty, mode):
    report, truth = beside_a_neighbour(gpu_job, duty, mode)
    (device,) = report["processes"][0]["devices"]
    share = device["time"]["neighbour_share"]
    print(f"{mode}: the neighbour had {share}, by its own events {truth:.3f}")
    assert truth - 0.15 < share < truth + 0.05
    assert device["gpu_busy_share"] < 0.25


def test_a_neighbour_that_only_holds_memory_is_not_named(gpu_job):
    report, _ = beside_a_neighbour(gpu_job, 0, "flight")
    assert report["processes"][0]["devices"][0]["time"]["neighbour_share"] is None
    (finding,) = findings_of(report, "host-starvation")
    assert finding["severity"] == "warning"


def test_held_clocks_are_named_as_nvidia_smi_sees_them(gpu_job):
    readings = json.loads(gpu_job.python(HEAVY_JOB).stdout)
    throttling = gpu_job.process()["devices"][0]["time"]["throttling"]
    held = [mhz for mhz, is_held in readings if is_held]
    top = max(mhz for mhz, _ in readings)
    print(f"{throttling}; by nvidia-smi {len(held)} of {len(readings)}, {held[:5]} of {top} MHz")
    if len(held) < len(readings) / 10:
        assert throttling is None
    if len(held) < len(readings) / 3 or statistics.mean(held) > 0.93 * top:
        pytest.skip("this GPU does not clearly lose clock speed under a matmul")
    assert throttling["sm_mhz"] == pytest.approx(statistics.mean(held), rel=0.05)
    assert throttling["share"] == pytest.approx(len(held) / len(readings), abs=0.15)

"""Every kind of driver call, from CUDA C++, however the runtime is linked."""

import pytest
from support import BUILD, ROOT, events_of, line_with, status_of

SOURCE = ROOT / "test/gpu/jobs/calls.cu"


def of_kind(events, kind):
    return [event for event in events if event["kind"] == kind]


@pytest.mark.parametrize("variant", ["static", "shared", "per_thread"])
def test_every_kind_of_call(gpu_job, variant):
    gpu_job.run(BUILD / f"gpu/calls_{variant}")
    assert gpu_job.stderr == ""
    processes = sorted(gpu_job.report()["processes"], key=lambda p: p["counts"]["launches"])
    child, parent = (events_of(process["path"]) for process in processes)
    assert [sum(process["losses"].values()) for process in processes] == [0, 0]

    launches = of_kind(parent, "launch")
    assert [(e["grid"][0], e["result"] != 0, "captured" in e) for e in launches] == [
        (grid, grid == 5, grid in (6, 7)) for grid in range(1, 9)
    ]
    first = launches[0]
    assert (first["kernel"], first["grid"], first["block"]) == ("touch", [1, 2, 3], [8, 4, 2])
    assert first["dynamic_shared_bytes"] == 128
    assert first["stream"] == (2 if variant == "per_thread" else 0)
    attributes = [first["registers"], first["static_shared_bytes"], first["local_bytes"]]
    assert attributes == [int(word) for word in gpu_job.stdout.split()]
    assert first["site"]["line"] == line_with(SOURCE, "// plain launch")
    assert (processes[1]["counts"]["launches"], processes[1]["counts"]["graph_launches"]) == (5, 1)

    graph_calls = [e["op"] for e in of_kind(parent, "graph")]
    assert graph_calls == ["begin_capture", "end_capture", "instantiate", "launch"]
    assert {e["op"] for e in of_kind(parent, "sync")} == {
        "context",
        "stream",
        "event",
        "stream_wait",
    }
    assert [(e["op"], e["bytes"], "async" in e) for e in of_kind(parent, "copy")] == [
        ("to_device", 101, False),
        ("to_host", 102, True),
        ("on_device", 103, True),
        ("to_device", 104, False),
        ("to_device", 105, True),
    ]
    assert [e["bytes"] for e in of_kind(parent, "memset")] == [106, 214]

    allocations = of_kind(parent, "driver_alloc")
    assert [(e["op"], e["bytes"], e["result"]) for e in allocations] == [
        ("device", 20001, 0),
        ("managed", 2002, 0),
        ("pinned", 2003, 0),
        ("stream_ordered", 2004, 0),
        ("device", 1 << 44, 2),
        ("physical", 2 << 20, 0),
        ("mapping", 2 << 20, 0),
    ]
    assert allocations[0]["site"]["line"] == line_with(SOURCE, "// plain allocation")
    freed = {e["address"] for e in of_kind(parent, "driver_free")}
    assert freed == {e["address"] for e in allocations if not e["result"]}
    assert [e["op"] for e in of_kind(parent, "ipc")] == ["export_memory"]
    assert [e["kind"] for e in child if e["op"] == "imported"] == ["driver_alloc", "driver_free"]


def test_calls_that_few_jobs_make(gpu_job):
    gpu_job.run(BUILD / "gpu/rare_calls")
    assert (gpu_job.stdout, gpu_job.stderr) == ("11\n", "")
    events = events_of(*gpu_job.files)
    assert [e["op"] for e in of_kind(events, "sync")].count("stream_wait") == 5
    assert [(e["op"], e["bytes"]) for e in of_kind(events, "copy")] == [("prefetch", 12288)]
    assert [e["kind"] for e in events if e["op"] == "array"] == ["driver_alloc", "driver_free"]
    assert status_of(gpu_job.report(), "low-occupancy") == "found"


def test_a_small_grid_that_fills_its_green_context_is_no_finding(gpu_job):
    gpu_job.run(BUILD / "gpu/rare_calls", "green")
    assert (gpu_job.stdout, gpu_job.stderr) == ("11\n", "")
    assert gpu_job.process()["counts"]["launches"] == 1000
    assert status_of(gpu_job.report(), "low-occupancy") == "unavailable"

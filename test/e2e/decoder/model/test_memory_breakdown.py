"""The memory breakdown, and the moments that `report --at` takes."""

import json
import subprocess

import pytest
from support import (
    BUILD,
    MIB,
    PRELUDE,
    TRACES,
    assert_adds_up,
    foreign_libraries,
    kernalin,
    ledger_at,
)

GPT2 = TRACES / "gpt2_train.kernalin"


@pytest.mark.parametrize("conf", ["", "expandable_segments:True"])
def test_every_row_is_what_pytorch_and_the_driver_say(warm_job, conf):
    libraries = {"libnccl_a.so": 300, "libcublas_a.so": 40, "libcublasLt_a.so": 24, "libmine.so": 8}
    warm_job.python(PRELUDE + foreign_libraries(warm_job, *libraries) + f"""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        mib(200).fill_(1)
    for library in {libraries}.items():
        take(*library)
    spare = mib(500), mib(300)
    del spare
    kept = mib(33.3), mib(0.0001)
    mib(100).record_stream(torch.cuda.Stream())
    time.sleep(0.7)
    print(json.dumps([torch.cuda.memory_stats(), torch.cuda.mem_get_info()]), flush=True)
    os._exit(0)
    """, PYTORCH_CUDA_ALLOC_CONF=conf,
    STANDIN_CONTEXT_MIB=400, STANDIN_NEIGHBOUR_MIB=700)  # fmt: skip
    stats, (free, total) = json.loads(warm_job.stdout)
    ledger = ledger_at(warm_job.traces, "end")
    assert_adds_up(ledger)
    allocated = stats["allocated_bytes.all.current"]
    assert ledger["live_bytes"] + ledger["rounding_bytes"] == allocated
    assert ledger["pending_bytes"] == stats["active_bytes.all.current"] - allocated == 100 * MIB
    assert ledger["reserved_bytes"] == stats["reserved_bytes.all.current"]
    assert 200 * MIB <= ledger["graph_pool_bytes"] <= 202 * MIB
    assert all(ledger[f"{part}_bytes"] for part in ("rounding", "stranded", "reusable"))
    named = {library["name"]: library["bytes"] // MIB for library in ledger["libraries"]}
    assert named == {"NCCL": 300, "cuBLAS": 64, "libmine.so": 8}
    outside = [ledger[f"{part}_bytes"] // MIB for part in ("context", "other_process", "remainder")]
    assert outside == [400, 700, 0]
    assert (ledger["used_bytes"], ledger["free_bytes"]) == (total - free, free)


def test_memory_that_no_call_explains_is_the_remainder(job):
    job.python("""
        import cu, os, time
        cu.use_device()
        kernel = cu.kernel()
        time.sleep(0.5)
        os.environ["STANDIN_CONTEXT_MIB"] = "450"
        cu.launch(kernel)
        time.sleep(0.9)
        os.environ["STANDIN_CONTEXT_MIB"] = "750"
        cu.launch(kernel)
        time.sleep(0.7)
    """, STANDIN_CONTEXT_MIB=400)  # fmt: skip
    ledger = ledger_at(job.traces, "end")
    assert (ledger["context_bytes"], ledger["remainder_bytes"]) == (450 * MIB, 300 * MIB)


def test_what_the_counters_do_not_show_is_unknown(job):
    job.python("import cu; cu.use_device(); cu.alloc(1 << 20)", STANDIN_NVML=0)
    ledger = ledger_at(job.traces, "peak")
    assert ledger["library_bytes"] == MIB
    assert {ledger[f"{part}_bytes"] for part in ("context", "remainder", "used")} == {None}


def test_a_step_and_a_time(warm_job):
    warm_job.python(PRELUDE + """
    scale = torch.ones(1, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([scale], lr=0.1)
    kept = []
    for step in range(1, 6):
        kept.append(mib(100))
        scale.sum().backward()
        optimizer.step()
    """)  # fmt: skip
    ledger = ledger_at(warm_job.traces, "step:3")
    assert (ledger["moment"], ledger["live_bytes"] // MIB) == ("step", 300)
    assert ledger["owners"][0]["metrics"]["blocks"] == 3
    allocs = [
        e["ns"] for e in warm_job.events("allocator") if e["op"] == "alloc" and e["bytes"] > MIB
    ]
    assert ledger_at(warm_job.traces, f"{allocs[1] + 1}ns")["live_bytes"] // MIB == 200
    assert ledger_at(warm_job.traces, f"{allocs[1] - 1}ns")["live_bytes"] // MIB == 100


@pytest.mark.parametrize(
    "trace", sorted(GPT2.parent.glob("*.kernalin*")), ids=lambda path: path.name
)
def test_on_an_h200_it_is_what_nvml_showed(trace):
    """Against a sample from the middle of the run, a while after any driver allocation."""
    dump = [BUILD / "kernalin", "dump", "--json", trace]  # too long for the sanitized one
    lines = subprocess.check_output(dump, text=True).splitlines()
    events = [json.loads(line) for line in lines if '"sample"' in line or '"driver_' in line]
    changes = [e["ns"] for e in events if e["kind"] != "sample"]
    quiet = [
        e for e in events if e["kind"] == "sample" and min(abs(e["ns"] - c) for c in changes) > 3e7
    ]
    sample = quiet[len(quiet) // 2]
    ledger = ledger_at(trace, f"{sample['ns']}ns")
    assert_adds_up(ledger)
    assert (ledger["process_bytes"], ledger["used_bytes"]) == (
        sample["process_bytes"],
        sample["used_bytes"],
    )
    assert 500 * MIB < ledger["context_bytes"] < 700 * MIB
    assert abs(ledger["remainder_bytes"]) < 0.02 * ledger["process_bytes"]


def test_on_an_h200_the_libraries_are_named():
    assert [library["name"] for library in ledger_at(GPT2, "peak")["libraries"]] == [
        "cuBLAS",
        "cuDNN",
    ]
    screen = kernalin("report", "--at", "peak", GPT2).stdout
    assert all(row in screen for row in ("cuBLAS", "context", "unexplained", "as in nvidia-smi"))


@pytest.mark.parametrize(
    ("when", "fix"),
    [
        ("soon", "step:100"),
        ("-1s", "step:100"),
        ("step:", "step:100"),
        ("step:99", "steps 1 to 45"),
        ("1h", "give one in between"),
        ("oom", "try peak"),
    ],
)
def test_a_moment_that_is_not_there(when, fix):
    done = kernalin("report", f"--at={when}", GPT2, status=2)
    assert fix in done.stderr
    assert done.stdout == ""

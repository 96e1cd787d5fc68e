"""The fragmentation rule, on PyTorch's real allocator."""

import json

import pytest
from support import MIB, ROOT, kernalin, line_with, status_of, warnings_of

PRELUDE = """
    import contextlib, ctypes, json, torch
    def mib(count):
        return torch.empty(count << 20, dtype=torch.uint8, device="cuda")  # helper
"""
PINNED = """
    mib(4096)
    kept = torch.empty(8 << 20, dtype=torch.uint8, device="cuda")  # pins
"""


def test_the_sample_and_its_twin(torch_job):
    sample = ROOT / "samples/pytorch/fragmentation.py"
    torch_job.python(sample.read_text())
    (finding,) = (f for f in warnings_of(torch_job.report()) if f["rule"] == "fragmentation")
    assert finding["site"]["line"] == line_with(sample, "the problem")
    torch_job.files[0].unlink()
    torch_job.python(sample.with_name("fragmentation_fixed.py").read_text())
    assert status_of(torch_job.report(), "fragmentation") == "clean"


def test_stranded_bytes_are_pytorchs_inactive_split_bytes(torch_job):
    torch_job.python(PRELUDE + PINNED + """
    large = mib(4096)
    print(json.dumps(torch.cuda.memory_stats()))
    """)  # fmt: skip
    stats = json.loads(torch_job.stdout)
    (finding,) = warnings_of(torch_job.report())
    assert finding["metrics"]["stranded_bytes"] == stats["inactive_split_bytes.all.current"]
    assert finding["metrics"]["reserved_bytes"] == stats["reserved_bytes.all.peak"]
    assert finding["metrics"]["gain_bytes"] == 4088 * MIB
    assert finding["site"]["line"] == torch_job.line("# pins")
    assert "expandable_segments:True" in finding["advice"]


@pytest.mark.parametrize(
    "rest",
    [
        pytest.param(PINNED, id="pinned, but nothing more is needed"),
        pytest.param("\n    [mib(512) for _ in range(4)]\n    mib(4096)", id="reusable cache"),
    ],
)
def test_what_does_not_matter_is_no_warning(torch_job, rest):
    assert warnings_of(torch_job.python(PRELUDE + rest).report()) == []


def test_expandable_segments_cure_it(torch_job):
    torch_job.python(
        PRELUDE + PINNED + "    mib(4096)", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True"
    )
    assert status_of(torch_job.report(), "fragmentation") == "clean"


def test_expandable_segments_are_not_advised_beside_ipc(torch_job):
    torch_job.python(PRELUDE + PINNED + """
    import cu
    cu.cuIpcGetMemHandle(ctypes.create_string_buffer(64), kept.data_ptr())
    mib(4096)
    """)  # fmt: skip
    (finding,) = warnings_of(torch_job.report())
    assert "expandable" not in finding["advice"]
    assert "IPC" in finding["wont_help"]


@pytest.mark.parametrize(
    ("last_line", "status", "severity"),
    [
        ("mib(4096)", 1, "critical"),
        ("with contextlib.suppress(RuntimeError): mib(4096)", 0, "warning"),
    ],
)
def test_a_failure_that_it_caused(torch_job, last_line, status, severity):
    torch_job.python(PRELUDE + PINNED + "    " + last_line, STANDIN_MEMORY_MIB=6000, status=status)
    report = torch_job.report()
    (finding,) = warnings_of(report)
    assert (finding["severity"], finding["metrics"]["moment"]) == (severity, "oom")
    assert finding["site"]["line"] == torch_job.line("# pins")
    assert report["verdict"].startswith("Out of memory through fragmentation")


def test_a_retry_that_it_caused(torch_job):
    torch_job.python(PRELUDE + """
    large = [mib(1024) for _ in range(4)]
    kept = []
    for _ in range(3):
        large.pop()
        kept.append(torch.empty(520 << 20, dtype=torch.uint8, device="cuda"))  # pins
    large.pop()
    mib(1400)
    """, STANDIN_MEMORY_MIB=4500)  # fmt: skip
    (finding,) = warnings_of(torch_job.report())
    assert finding["metrics"]["moment"] == "retry"
    assert finding["site"]["line"] == torch_job.line("# pins")


def test_a_full_card_is_not_fragmentation(torch_job):
    torch_job.python(
        PRELUDE + "    kept = [mib(1000) for _ in range(7)]", STANDIN_MEMORY_MIB=6500, status=1
    )
    assert torch_job.report()["findings"] == []
    screen = kernalin("report", torch_job.traces).stdout
    line = torch_job.line("# helper")
    assert screen.startswith(f"Out of memory on GPU 0: job.py:{line} asked for 1000 MiB")
    assert f"job.py:{line}   5.86 GiB in 6 blocks" in screen

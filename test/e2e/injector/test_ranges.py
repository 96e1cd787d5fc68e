"""NVTX and record_function ranges, forward lines, and the samples about time, with real PyTorch."""

import subprocess

import pytest
from support import BUILD, DEPS, HOSTS, PYTHON, ROOT, TORCH_VERSION, findings_of, line_with


@pytest.fixture(scope="module")
def ranged(tmp_path_factory):
    program = tmp_path_factory.mktemp("nvtx") / "ranged"
    headers = (f"-I{ROOT}", f"-I{DEPS}/headers/cuda13")
    driver = BUILD / "standin/libcuda.so.1"
    subprocess.run(["cc", *headers, "-o", program, HOSTS / "ranged.c", driver, "-ldl"], check=True)
    return program


def ranges_of(job):
    return [(e["op"], e["name"], e["depth"]) for e in job.events("range")]


def test_nvtx_ranges_are_recorded_and_return_what_they_did(job, ranged):
    unrecorded = job.run(ranged, preload=None).stdout
    assert job.run(ranged).stdout == unrecorded
    assert ranges_of(job) == [
        ("begin", "plain", 1),
        ("begin", "registered", 2),
        ("end", None, 2),
        ("end", None, 1),
        ("end", None, 0),
    ]


def test_another_tool_keeps_nvtx(job, ranged):
    source = """
        #include <stdio.h>
        int InitializeInjectionNvtx2(void) { return fputs("mine", stderr), 1; }
    """
    job.script(source, "tool.c")
    job.run("cc", "-shared", "-fPIC", "-o", "tool.so", "tool.c", preload=None)
    job.run(ranged, NVTX_INJECTION64_PATH=job.folder / "tool.so")
    assert (job.stderr, ranges_of(job)) == ("mine", [])


def test_nvtx_can_be_left_alone_and_the_environment_always_is(job, ranged):
    assert ranges_of(job.run(ranged, KERNALIN_NVTX="off")) == []
    assert "NVTX" not in job.run("env").stdout


def test_ranges_and_forward_lines_of_a_training_loop(torch_job):
    torch_job.python("""
        import torch
        from torch.profiler import record_function
        weights = torch.ones(1 << 24, device="cuda", requires_grad=True)
        optimizer = torch.optim.SGD([weights], lr=0.1)
        for step in range(30):
            with record_function("forward"):
                hidden = torch.tanh(weights)  # tanh
                torch.cuda.nvtx.range_push("head")
                loss = hidden[::2].exp().sum()  # head
                torch.cuda.nvtx.range_pop()
            with record_function(f"learn#{step}"):
                loss.backward()  # backward
                optimizer.step()
    """, STANDIN_TIMED=1)  # fmt: skip
    nodes = {
        (e["site"]["backward_node"], e["site"]["line"], (e["site"]["forward"] or {}).get("line"))
        for e in torch_job.events("launch")
        if e["site"]["backward_node"]
    }
    backward, tanh, head = map(torch_job.line, ("# backward", "# tanh", "# head"))
    assert nodes == {
        ("TanhBackward0", backward, tanh),
        ("ExpBackward0", backward, head),
        ("SliceBackward0", backward, head),
        ("AccumulateGrad", backward, None),
    }
    # Older wheels have NVTX in a library of NVIDIA's, and the stub for that calls no tool.
    is_stubbed = any((DEPS / f"torch-{TORCH_VERSION}/stubs").glob("libnvToolsExt*"))
    inner = [] if is_stubbed else [("begin", "head", 1), ("end", None, 1)]
    assert ranges_of(torch_job)[-6 - len(inner) :] == [
        ("begin", "forward", 0), *inner, ("end", None, 0),
        ("begin", "learn", 0), ("begin", "Optimizer.step#SGD.step", 1),
        ("end", None, 1), ("end", None, 0),
    ]  # fmt: skip

    time = torch_job.process()["devices"][0]["time"]
    lines = {line["site"]["line"]: line for line in time["lines"]}
    ranges = {each["name"]: each for each in time["ranges"]}
    assert 0 < lines[tanh]["backward_ns"] < lines[tanh]["gpu_ns"]
    assert ranges["forward"]["share"] + ranges["learn"]["share"] == pytest.approx(1, abs=1e-4)
    assert ranges["forward"]["backward_ns"] == 0 < ranges["learn"]["backward_ns"]


def test_a_range_name_for_each_step_cannot_use_up_the_names(torch_job):
    torch_job.python("""
        import torch
        data = torch.ones(1, device="cuda")
        for step in range(3000):
            with torch.profiler.record_function(f"step {step}"):
                pass
        data.add_(1)  # last
    """)
    assert 1000 < len({name for _, name, _ in ranges_of(torch_job)}) < 2000
    assert torch_job.events("launch")[-1]["site"]["line"] == torch_job.line("# last")


@pytest.mark.parametrize("rule", ["host-sync", "pageable-copy", "host-starvation"])
def test_the_sample_is_found_at_its_line(torch_job, rule):
    source = ROOT / f"samples/pytorch/{rule.replace('-', '_')}.py"
    torch_job.run(PYTHON, source, STANDIN_TIMED=1, STANDIN_BLOCK_NS=1)
    (finding,) = findings_of(torch_job.report(), rule)
    assert finding["site"]["line"] == line_with(source, "the problem")

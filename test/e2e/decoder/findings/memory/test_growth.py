"""leak and gc-cycles, and the many things that grow and are neither."""

import textwrap

import pytest
from support import (
    BUILD,
    MIB,
    NOISE,
    PRELUDE,
    ROOT,
    findings_of,
    kernalin,
    report_on,
    status_of,
    warnings_of,
)

TRAINING = """
    import collections, gc, random
    class Node:
        def __init__(self, tensor):
            self.tensor, self.cycle = tensor, self
    def new(count):
        return torch.empty(int(count * (1 << 20)), dtype=torch.uint8, device="cuda")  # new
    weights = [torch.ones(4 << 20, device="cuda", requires_grad=True) for _ in range(8)]
    optimizer = torch.optim.Adam(weights)
    kept, recent, table = [], collections.deque(maxlen=45), {{}}
    grown = mib(1)
    random.seed(1)
    gc.disable()
    for step in range({steps}):
        sum((weight * weight).sum() for weight in weights).backward()
        optimizer.step()
        optimizer.zero_grad()
{body}
"""
GROWTH = ("leak", "gc-cycles")


def train(job, body, steps=60, after="", **options):
    body = textwrap.indent(textwrap.dedent(body), " " * 8)
    report = job.python(
        PRELUDE + TRAINING.format(steps=steps, body=body) + after, **options
    ).report()
    return report, [f for f in warnings_of(report) if f["rule"] in GROWTH]


def test_the_rate_the_line_and_the_steps_left_are_right(warm_job):
    _, (finding,) = train(warm_job, "kept.append(new(20))", STANDIN_MEMORY_MIB=4000)
    metrics = finding["metrics"]
    assert (finding["rule"], finding["site"]["line"]) == ("leak", warm_job.line("# new"))
    assert metrics["bytes_per_step"] == 20 * MIB
    warm_job.files[0].unlink()

    report, (finding,) = train(
        warm_job, "kept.append(new(20))", 500, status=1, STANDIN_MEMORY_MIB=4000
    )
    assert report["processes"][0]["steps"]["count"] == pytest.approx(
        60 + metrics["steps_left"], abs=4
    )
    assert finding["metrics"]["steps_left"] == 0
    assert report["findings"][0]["site"] == finding["site"]
    assert kernalin("report", warm_job.traces).stdout.count("Find what keeps") == 1


@pytest.mark.parametrize(
    ("body", "rate_mib"),
    [
        pytest.param("if step % 7 == 0: kept.append(new(70))", 10, id="now and then"),
        pytest.param("if step > 30: kept.append(new(10))", 10, id="from half way"),
        pytest.param("kept.append(new(random.uniform(5, 15)))", 10, id="of any size"),
        pytest.param("kept.append(new(32))", 32, id="the size of a workspace"),
        pytest.param("grown = new(grown.numel() / 2**20 + 4)", 4, id="rebuilt longer"),
    ],
)
def test_a_leak(warm_job, body, rate_mib):
    _, (finding,) = train(warm_job, body)
    assert (finding["rule"], finding["site"]["line"]) == ("leak", warm_job.line("# new"))
    assert finding["metrics"]["bytes_per_step"] == pytest.approx(rate_mib * MIB, rel=0.2)


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("pass", id="optimizer state"),
        pytest.param("if step < 20: kept.append(new(20))", id="warm-up"),
        pytest.param("recent.append(new(random.uniform(10, 30)))", id="a bounded queue"),
        pytest.param("table.setdefault(random.randrange(20), new(20))", id="a cache that fills"),
        pytest.param("kept.append(new(20))\nif step % 16 == 15: kept.clear()", id="one epoch's"),
        pytest.param("kept.append(new(0.0001))", id="each step's loss"),
        pytest.param(
            "last = new(step * 4 + 4); [new(step * 8 + 8), new(step * 8 + 8)]", id="longer inputs"
        ),
        pytest.param(
            "with torch.cuda.stream(torch.cuda.Stream()): kept.append(new(8519680 / 2**20))",
            id="a workspace for each stream",
        ),
        pytest.param("Node(new(50)); gc.collect(0)", id="collected every step"),
    ],
)
def test_no_leak(warm_job, body):
    report, warnings = train(warm_job, body)
    assert warnings == []
    assert [status_of(report, rule) for rule in GROWTH] == ["clean", "clean"]


def test_too_few_steps_clear_nothing(warm_job):
    assert status_of(train(warm_job, "kept.append(new(20))", 4)[0], "leak") == "unavailable"


def test_a_leak_in_evaluation_after_training_is_not_hidden_by_a_pause(warm_job):
    after = "    while True: kept.append(new(40)); weights[0].sum().item()"
    after += "; time.sleep(0.2 * (len(kept) == 50))"
    _, (finding,) = train(warm_job, "pass", 12, after, status=1, STANDIN_MEMORY_MIB=4000)
    assert finding["site"]["line"] == warm_job.line("# new")
    assert finding["metrics"]["bytes_per_step"] is None


@pytest.mark.parametrize(
    ("source", "status", "leaks"),
    [
        ("for _ in range(80): kept.append(torch.tanh(data * 2).exp())", 0, True),
        ("while True: kept.append(data * 2); data.sum().item()", 1, True),
        ("for _ in range(200): data = torch.tanh(data * scale)", 1, False),
        ("kept = [torch.ones(5 << 20, device='cuda') for _ in range(400)]", 1, False),
        ("kept = [data * 2 for _ in range(50)]\n    for _ in range(2000): data.add_(1)", 0, False),
        ("for _ in range(90): data = torch.cat([data, data[:99999]]); data.sum().item()", 0, False),
    ],
    ids=["inference", "to the end", "one forward pass", "a fill", "set-up", "a key-value cache"],
)
def test_without_steps(warm_job, source, status, leaks):
    start = '    kept, data = [], torch.ones(5 << 20, device="cuda")\n'
    start += '    scale = torch.ones(1, device="cuda", requires_grad=True)\n    '
    warm_job.python(PRELUDE + start + source, status=status, STANDIN_MEMORY_MIB=3000)
    assert bool(findings_of(warm_job.report(), "leak")) == leaks


LIBRARY_MODEL = """
    import time, torch
    class Layer(torch.nn.Module):
        def __init__(self, habit):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1 << 20, device="cuda"))
            self.habit = habit
        def forward(self, x):
            self.habit(x)
            x = (x * self.weight).tanh().exp().sin().cos().sigmoid().sqrt()
            x = x.tanh().exp().sin().cos().sigmoid().sqrt()
            return x.tanh().exp().sin().cos().sigmoid().sqrt()
    def build(layers=60, habit=id):
        return torch.nn.Sequential(*(Layer(habit) for _ in range(layers)))
"""
KILLS = "lambda x: torch.cuda.memory_allocated() > 2 << 30 and os.kill(os.getpid(), 9)"
KEEPS = "torch.set_grad_enabled(False); kept = [m(x) for _ in range(40)]"
TRAINS = """model, x = build(), x[:1]
    optimizer = torch.optim.SGD(model.parameters())
    for step in range(9):
        rows = torch.ones(4 if step == 8 else 1, 1 << 20, device="cuda")
        [x.item() for _ in range(10)]
        model(rows).sum().backward()
        optimizer.step()"""


@pytest.mark.parametrize(
    ("source", "status", "leaks"),
    [
        pytest.param(
            '[torch.nn.Transformer(256, device="cuda") for _ in range(999)]',
            1,
            False,
            id="a model too large to build",
        ),
        pytest.param("y = build()(x)", 0, False, id="one forward pass"),
        pytest.param("build(120)(x)", 1, False, id="out of memory in it"),
        pytest.param(f"build(habit={KILLS})(x)", -9, False, id="killed in it"),
        pytest.param("build(120, lambda x: x[0].item())(x)", 1, False, id="layers that wait"),
        pytest.param("build(120, lambda x: time.sleep(0.04))(x)", 1, False, id="slow layers"),
        pytest.param(
            "ws = [*build().parameters()]; torch.cat([w.erf() for w in ws]).sum().backward()",
            0,
            False,
            id="one backward pass",
        ),
        pytest.param(TRAINS, 1, False, id="one larger batch"),
        pytest.param("m = build(2); kept = [m(x * 2) for _ in range(25)]", 0, True, id="graphs"),
        pytest.param(
            "m = build(1)\n    while True: kept += [m(x).detach()]", 1, True, id="outputs"
        ),
        pytest.param(f"m = build(1); {KEEPS}", 0, True, id="more outputs than layers"),
        pytest.param(
            f"m = build(30); m.insert(0, torch.nn.ReLU()); {KEEPS}",
            0,
            True,
            id="the stem comes up again",
        ),
    ],
)
def test_a_pass_through_layers_is_no_loop(warm_job, source, status, leaks):
    """The model is a library's, so that all its tensors are laid to the one line that calls it."""
    (warm_job.folder / "site-packages").mkdir()
    warm_job.script(LIBRARY_MODEL, "site-packages/layers.py")
    start = '    import sys; sys.path.append("site-packages"); from layers import build\n'
    start += '    kept, x = [], torch.ones(1 << 20, device="cuda")\n    '
    warm_job.python(PRELUDE + start + source, status=status, STANDIN_MEMORY_MIB=6000)
    assert bool(findings_of(warm_job.report(), "leak")) == leaks


PLAIN = """
    #include <stdlib.h>
    #include "test/standin/cuda.h"
    int main(int count, char **arguments) {
        void *context, *kernel;
        uint64_t buffer;
        cuDevicePrimaryCtxRetain(&context, 0);
        cuCtxSetCurrent(context);
        cuModuleGetFunction(&kernel, NULL, "work");
        for (unsigned frame = 0; frame < 120; frame++) {
            if (frame < atoi(arguments[2]))
                cuMemAlloc_v2(&buffer, 4 << 20); // leaks
            for (int index = 0; index < atoi(arguments[1]); index++)
                cuLaunchKernel(kernel, rand() + 1, 1, 1, 32, 1, 1, 0, NULL, NULL, NULL);
            cuCtxSynchronize();
        }
    }
"""


def run_plain(job, launches, leaking_frames):
    job.script(PLAIN, "plain.c")
    driver = BUILD / "standin/libcuda.so.1"
    job.run("cc", "-g", f"-I{ROOT}", "plain.c", driver, preload=None)
    return job.run("./a.out", str(launches), str(leaking_frames), KERNALIN_RING_SIZE="4M").report()


@pytest.mark.parametrize(
    "launches", [1, 60_000, 80_000], ids=["whole", "wrapped", "few blocks in the window"]
)
def test_a_plain_cuda_program(job, launches):
    report = run_plain(job, launches, 120)
    (finding,) = findings_of(report, "leak")
    assert report["processes"][0]["wrapped"] == (launches > 1)
    assert (finding["severity"], finding["site"]["line"]) == ("warning", job.line("// leaks"))
    assert finding["metrics"]["grown_bytes"] > 300 * MIB


@pytest.mark.parametrize("launches", [1, 60_000], ids=["whole", "wrapped"])
def test_a_plain_cuda_program_that_stops_growing(job, launches):
    assert findings_of(run_plain(job, launches, 60), "leak") == []


def test_a_leak_too_slow_for_the_window_to_show_despite_a_pause(warm_job):
    body = f"""
        for _ in range(4): ctypes.CDLL("{NOISE}").make_noise(1000); time.sleep(0.001)
        if step % 12 == 0: kept.append(new(20))
        if step == 100: time.sleep(1.5)
    """
    report, (finding,) = train(warm_job, body, 200, KERNALIN_RING_SIZE="4M")
    assert report["processes"][0]["steps"]["count"] < 48
    assert finding["site"]["line"] == warm_job.line("# new")
    assert finding["metrics"]["bytes_per_step"] == pytest.approx(20 * MIB / 12, rel=0.4)
    assert "holds steps" in kernalin("report", "--at=step:5", warm_job.traces, status=2).stderr
    kernalin("report", "--at=step:199", warm_job.traces)


CYCLES = "Node(new(50))\nif step % 12 == 11: gc.collect()"


def test_reference_cycles(warm_job):
    report, (finding,) = train(warm_job, CYCLES, 66)
    assert (finding["rule"], finding["evidence"]) == ("gc-cycles", "measured")
    assert finding["site"]["line"] == warm_job.line("# new")
    assert (finding["metrics"]["bursts"], finding["metrics"]["gain_bytes"]) == (5, 11 * 50 * MIB)
    assert status_of(report, "leak") == "clean"


def test_where_the_collector_is_not_seen_they_are_only_suspected(warm_job):
    train(warm_job, CYCLES)
    snapshot = warm_job.folder / "cycles.pickle"
    kernalin("export", "--format=snapshot", warm_job.traces, "-o", snapshot)
    (finding,) = findings_of(report_on(snapshot), "gc-cycles")
    assert (finding["evidence"], finding["metrics"]["suspected"]) == ("estimated", True)
    assert finding["title"].startswith("Suspected")


def test_a_model_that_is_collected_after_its_trial_is_no_garbage(warm_job):
    body = (
        "if step % 15 == 0: model = None; gc.collect(); model = Node([new(50) for _ in range(9)])"
    )
    assert train(warm_job, body)[1] == []

"""Each live byte's role, from a trace and from a snapshot, at every part of a step."""

import json

import pytest
from support import GIB, HOSTS, PRELUDE, PYTHON, TRACES, WRAP, assert_adds_up, ledger_at

JOB = """
    import cu, sys
    from small_models import *
    is_snapshot, steps, part = sys.argv[1] == "snapshot", int(sys.argv[2]), sys.argv[3]
    if is_snapshot:
        torch.cuda.memory._record_memory_history(stacks="all")
    model = Model().cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    with torch.no_grad():
        forward(model)  # makes cuBLAS's workspace
    for _ in range(steps):
        step(model, optimizer)
    before = requested("current")
    loss = forward(model)
    kept = requested("current") - before
    if part == "backward":
        loss.backward()
    print_sizes(model, optimizer, activations_bytes=kept if part == "forward" else 0)
    if is_snapshot:
        torch.cuda.memory._dump_snapshot("snapshot.pickle")
    cu.die()
"""


@pytest.mark.parametrize("kind", ["trace", "snapshot"])
@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("part", ["forward", "backward"])
def test_the_roles_are_the_tensors_own_sizes(warm_job, kind, steps, part):
    options = {"preload": None} if kind == "snapshot" else {}
    warm_job.python(PRELUDE + JOB, kind, str(steps), part, status=-9, **options)
    path = warm_job.folder / "snapshot.pickle" if options else warm_job.traces
    ledger = ledger_at(path, "end")
    for role, size in json.loads(warm_job.stdout).items():
        assert ledger["roles"][role] == pytest.approx(size, rel=0.01, abs=1 << 16), role
    assert sum(ledger["roles"].values()) == ledger["live_bytes"]
    assert ledger["roles_evidence"] == ("estimated" if options else "measured")


def test_a_version_1_trace_has_roles_from_its_stacks():
    """GPT-2 has 124,439,808 parameters, and AdamW keeps two states of each."""
    ledger = ledger_at(TRACES / "gpt2_train.kernalin", "peak")
    assert ledger["roles"]["parameters_bytes"] == pytest.approx(4 * 124_439_808, rel=0.01)
    assert ledger["roles"]["optimizer_bytes"] == pytest.approx(8 * 124_439_808, rel=0.01)
    assert ledger["roles_evidence"] == "estimated"
    assert sum(ledger["roles"].values()) == ledger["live_bytes"]


def test_a_loaded_optimizer_state_is_no_second_copy_before_the_first_step(warm_job):
    warm_job.python(PRELUDE + """
    import io
    from small_models import *
    model, file = Model(), io.BytesIO()
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.zeros(1, 1, dtype=torch.long)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    torch.save([model.state_dict(), optimizer.state_dict()], file)
    file.seek(0)
    optimizer = torch.optim.AdamW(model.cuda().parameters())
    saved = torch.load(file, map_location="cuda")
    model.load_state_dict(saved[0])
    optimizer.load_state_dict(saved[1])
    print_sizes(model, optimizer)
    forward(model, 200)
    """, status=1, STANDIN_MEMORY_MIB=2000)  # fmt: skip
    truth, roles = json.loads(warm_job.stdout), ledger_at(warm_job.traces, "oom")["roles"]
    assert roles["optimizer_bytes"] == pytest.approx(truth["optimizer_bytes"], rel=0.01)


@pytest.mark.parametrize(
    ("steps", "unmapped_gib"), [("sleep()", 6), ("sleep(); wake()", 0), ("sleep(); wrap(2)", 6)]
)
def test_sleep_mode_leaves_the_total_as_nvidia_smi_has_it(torch_job, steps, unmapped_gib):
    source = f"{WRAP}\n    from sleep_mode import *\n    {steps}; finish()"
    torch_job.python(source, status=-9, KERNALIN_RING_SIZE="4M", STANDIN_CONTEXT_MIB=400)
    ledger = ledger_at(torch_job.traces, "end")
    assert (ledger["unmapped_bytes"], ledger["remainder_bytes"]) == (unmapped_gib * GIB, 0)
    assert ledger["process_bytes"] == int(torch_job.stdout)
    assert_adds_up(ledger)


def test_an_oom_while_asleep_counts_only_what_is_mapped(torch_job):
    torch_job.run(PYTHON, HOSTS / "sleep_mode.py", "sleep", "oom", status=-9)
    ledger = ledger_at(torch_job.traces, "oom")
    assert (ledger["unmapped_bytes"], ledger["remainder_bytes"]) == (6 * GIB, 0)
    assert "12.8 GiB was already allocated, of the 16.0 GiB" in torch_job.report()["verdict"]

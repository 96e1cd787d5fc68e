"""What the recorder learns in windows: which tensors are the model's, module names and shapes."""

import json

import pytest
from support import MIB, PRELUDE, RELEASE, WRAP, kernalin, ledger_at

pytestmark = pytest.mark.skipif(RELEASE < (2, 2), reason="it has no allocator events")
MODEL = """
    import cu
    from small_models import *
    model = Model().cuda()
"""


def roles_and_truth(job, source, **options):
    """Of a job that prints its tensors' sizes, and is then killed."""
    job.python(
        PRELUDE + MODEL + source + "\n    cu.die()", status=-9, PYTHONUNBUFFERED=1, **options
    )
    ledger, truth = ledger_at(job.traces, "end"), json.loads(job.stdout)
    assert ledger["roles_evidence"] == "measured"
    assert sum(ledger["roles"].values()) == ledger["live_bytes"]
    return {role: ledger["roles"][role] for role in truth}, truth


@pytest.mark.parametrize(
    "optimizer", ["AdamW(trained)", "Adam(trained, amsgrad=True)", "SGD(trained, 1, momentum=0.9)"]
)
def test_parameters_gradients_and_state_have_their_own_sizes(torch_job, optimizer):
    roles, truth = roles_and_truth(torch_job, f"""
    model.layers[:2].requires_grad_(False)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.{optimizer}
    lookalikes = [torch.empty_like(parameter) for parameter in trained]
    for _ in range(3):
        step(model, optimizer)
    forward(model).backward()
    print_sizes(model, optimizer)""")  # fmt: skip
    assert roles == truth
    assert 0 < truth["gradients_bytes"] < truth["parameters_bytes"]


def test_the_roles_outlast_the_ring(torch_job):
    roles, truth = roles_and_truth(torch_job, WRAP + """
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        step(model, optimizer)
    wrap(2)
    print_sizes(model, optimizer)""", KERNALIN_RING_SIZE="4M")  # fmt: skip
    assert roles == truth
    assert torch_job.process()["wrapped"]


def test_modules_have_their_names_and_tensors_their_shapes(torch_job):
    torch_job.python(PRELUDE + MODEL + "    loss = forward(model, 16); cu.die()", status=-9)
    ledger = ledger_at(torch_job.traces, "end")
    modules = {module["name"]: module for module in ledger["modules"]}
    assert {"", "embed", "head", "layers", "layers.*", "layers.*.mlp", "layers.*.norm"} <= set(
        modules
    )
    mlp = modules["layers.*.mlp"]["roles"]
    assert mlp["parameters_bytes"] == 4 * 4 * (2 * 768 * 2304 + 2304 + 768)
    assert mlp["activations_bytes"] == 4 * 4 * 2 * 4000 * 2304  # the input and output of GELU
    largest = ledger["largest_tensors"][0]
    assert (largest["dtype"], largest["shape"][-1]) == ("float32", 2304)
    assert largest["module"].startswith("layers.*.mlp")


def test_a_job_that_only_infers_keeps_no_activations(torch_job):
    roles, truth = roles_and_truth(torch_job, """
    with torch.inference_mode():
        kept = [model(tokens_of(8)) for _ in range(3)]
    print(json.dumps({"parameters_bytes": size_of(model.parameters()), "activations_bytes": 0}))
    """)  # fmt: skip
    assert roles == truth


def test_no_code_of_the_jobs_is_run(torch_job):
    source = """
    calls = []
    class Watched(torch.nn.Parameter):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), options=None):
            calls.append(function.__name__)
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **(options or {}))
    class Odd(torch.nn.Linear):
        def __getattribute__(self, name):
            calls.append(name)
            return super().__getattribute__(name)
    model = Odd(512, 512, device="cuda")
    model.weight = Watched(model.weight)
    model._modules["itself"] = model
    model._modules[7] = model._parameters["none"] = None
    model(torch.ones(4, 512, device="cuda"))
    print(calls)
    """
    plain = torch_job.python(PRELUDE + source, preload=None).stdout
    assert torch_job.python(PRELUDE + source).stdout == plain
    assert ledger_at(torch_job.traces, "peak")["roles"]["parameters_bytes"] == 4 * 512 * 513


@pytest.mark.skipif(not (2, 4) <= RELEASE < (2, 16), reason="it lacks Dynamo or torch.jit.trace")
def test_tracing_and_dynamo_see_the_wrapped_function_as_their_own(torch_job):
    torch_job.python("""
        import torch
        class Asks(torch.nn.Module):
            def forward(self, x):
                return x + (2 if torch._C._get_tracing_state() else 1)
        x = torch.zeros(1, device="cpu")
        torch.ones(1, device="cuda")
        traced = torch.jit.trace(Asks(), x, check_trace=False)
        compiled = torch.compile(Asks(), backend="eager", fullgraph=True)
        print(Asks()(x).item(), traced(x).item(), compiled(x).item())
    """)
    assert torch_job.stdout == "1.0 2.0 1.0\n"


def test_models_on_several_threads_are_told_apart(torch_job):
    torch_job.python(PRELUDE + """
    import concurrent.futures, cu
    torch.empty(1, 1)  # PyTorch can deadlock if two threads first look for NumPy
    def serve(name):
        model = torch.nn.Sequential()
        model.add_module(name, torch.nn.Linear(1024, 1024 * len(name), bias=False, device="cuda"))
        with torch.no_grad():
            return model, [model(torch.ones(256, 1024, device="cuda")) for _ in range(8)]
    kept = list(concurrent.futures.ThreadPoolExecutor(3).map(serve, ["a", "bb", "ccc"]))
    cu.die()
    """, status=-9)  # fmt: skip
    modules = {module["name"]: module for module in ledger_at(torch_job.traces, "end")["modules"]}
    for name in ("a", "bb", "ccc"):
        assert modules[name]["roles"]["parameters_bytes"] == len(name) * 4 * MIB


def test_shapes_that_never_repeat_leave_room_for_stacks_and_for_the_largest(torch_job):
    torch_job.python(PRELUDE + """
    for size in range(1, 30000):
        torch.empty(size, device="cuda")
    last = torch.empty(3, 1 << 25, dtype=torch.bfloat16, device="cuda")  # last
    """, KERNALIN_RING_SIZE="4M")  # fmt: skip
    largest = ledger_at(torch_job.traces, "peak")["largest_tensors"][0]
    assert largest["site"]["line"] == torch_job.line("# last")
    assert (largest["dtype"], largest["shape"]) == ("bfloat16", [3, 1 << 25])


def test_a_module_name_stays_text(torch_job):
    torch_job.python(PRELUDE + r"""
    model = torch.nn.Sequential()
    model.add_module("é\x1b[2J\n\"", torch.nn.Linear(2048, 2048, device="cuda"))
    kept = model(torch.ones(8, 2048, device="cuda"))
    """)  # fmt: skip
    names = [module["name"] for module in ledger_at(torch_job.traces, "peak")["modules"]]
    assert 'é\x1b[2J\n"' in names
    text = kernalin("report", "--at=peak", torch_job.traces).stdout
    assert ("é" in text, "\x1b" in text) == (True, False)

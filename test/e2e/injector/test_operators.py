"""The operators' shapes and Inductor's lines, which the recorder takes in windows."""

import pytest
from support import PRELUDE, RELEASE

pytestmark = pytest.mark.skipif(RELEASE < (2, 2), reason="its dispatcher is not known")
ON = {"KERNALIN_SHAPES": "on", "STANDIN_GEMM": "nvjet_tst_256x128", "STANDIN_TIMED": 1}


def calls_of(job):
    return [(event["name"], event["inputs"]) for event in job.events("operator")]


def test_the_innermost_operator_has_its_types_and_shapes(warm_job):
    source = """
    x, weight = torch.ones(3, 40, 64, device="cuda"), torch.ones(24, 64, device="cuda")
    with torch.autocast("cuda", torch.float16):
        torch.nn.functional.linear(x, weight)
    """
    warm_job.python(PRELUDE + source, **ON)
    assert calls_of(warm_job)[-1] == ("aten::mm", "float16[120, 64], float16[64, 24]")


def test_the_flops_are_flop_counter_modes(torch_job):
    source = """
    from small_models import *
    from torch.utils.flop_counter import FlopCounterMode
    with FlopCounterMode(display=False) as counter, torch.device("meta"):
        Model(2)(torch.zeros(2, 250, dtype=torch.long)).sum().backward()
    print(counter.get_total_flops())
    model = Model(2).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    end = time.monotonic() + 1.5
    while time.monotonic() < end:
        step(model, optimizer, 2)
        torch.cuda.synchronize()
    """
    torch_job.python(PRELUDE + source, **ON)
    compute = torch_job.process()["devices"][0]["compute"]
    assert compute["flops_per_step"] == pytest.approx(int(torch_job.stdout), rel=0.02)


def test_a_window_closes(warm_job):
    source = """
    x = torch.ones(8, device="cuda")
    for _ in range(150_000):
        x + 1
    """
    warm_job.python(PRELUDE + source, **ON)
    assert 10_000 < len(calls_of(warm_job)) < 100_000


def test_they_can_be_turned_off(warm_job):
    warm_job.python(PRELUDE + "    torch.ones(8, device='cuda').neg()", KERNALIN_SHAPES="off")
    assert (calls_of(warm_job), warm_job.process()["counts"]["launches"]) == ([], 2)


@pytest.mark.skipif(RELEASE < (2, 3), reason="it has no uint64")
def test_by_default_a_scalar_that_cannot_be_boxed_does_no_harm(warm_job):
    source = """
    torch.empty(4, device="cuda").new_empty(4, dtype=torch.uint64).fill_(2**63 + 1)
    print("done")
    """
    assert warm_job.python(PRELUDE + source).stdout == "done\n"


def test_the_jobs_own_profiler_still_sees_each_operator(torch_job):
    source = """
    x = torch.ones(8, device="cuda") + 1
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        x.neg()
    print([event.name for event in profiler.events()].count("aten::neg"))
    """
    assert torch_job.python(PRELUDE + source, **ON).stdout == "1\n"
    assert ("aten::neg", "float32[8]") in calls_of(torch_job)


@pytest.mark.skipif(RELEASE < (2, 9), reason="its generated code makes tensors in another way")
def test_generated_code_leads_back_to_the_jobs_lines(torch_job):
    source = """
    from torch._inductor.codecache import PyCodeCache
    code = "\\n".join([
        "import torch",
        "def call():",
        "    x = torch._C._dynamo.guards._empty_strided_cuda((4000,), (1,), torch.float32)",
        "    x.neg_()",
        "    launcher(x)",
        "exec('def launcher(x): x.abs_()')",
    ])
    frame = '  File "/home/user/model.py", line {}, in forward\\n    code'.format
    key, path = PyCodeCache.write(code)
    module = PyCodeCache.load_by_key_path(key, path, [(4, frame(31)), (5, frame(32))])
    for _ in range(20):
        module.call()
        torch.cuda.synchronize()
    """
    cache = torch_job.folder / "torchinductor_user"
    torch_job.python(PRELUDE + source, **ON, TORCHINDUCTOR_CACHE_DIR=cache)
    sites = [kernel["site"] for kernel in torch_job.process()["devices"][0]["kernels"]]
    assert {(site["file"], site["line"]) for site in sites} == {
        ("/home/user/model.py", line) for line in (31, 32)
    }

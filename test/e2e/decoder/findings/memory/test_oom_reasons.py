"""What filled the memory, and whether the advised change then makes the job fit."""

import pytest
from oom_reasons import JOB, REASONS, assert_explained, fix_options
from support import PRELUDE, findings_of, foreign_libraries, kernalin, warnings_of

RUNS_JOB = f'import runpy; runpy.run_path("{JOB}")'


@pytest.mark.parametrize("name", REASONS)
def test_the_reason_is_named_and_its_fix_is_enough(warm_job, name):
    warm_job.python(RUNS_JOB, name, status=1)
    finding = assert_explained(warm_job.report(), name)
    assert kernalin("report", warm_job.traces).stdout.count("\n") <= 24
    if options := fix_options(name, finding):
        words, variables = options
        warm_job.python(RUNS_JOB, name, *words, preload=None, **variables)


def test_a_setting_that_only_postpones_the_failure_is_not_advised(warm_job):
    warm_job.python(RUNS_JOB, "second_step", status=1)
    findings = warm_job.report()["findings"]
    assert (findings[0]["rule"], findings[0]["metrics"]["cause"]) == ("oom", "capacity")
    assert not [finding for finding in findings if "ALLOC_CONF" in finding["advice"]]
    conf = "expandable_segments:True"
    warm_job.python(RUNS_JOB, "second_step", status=1, preload=None, PYTORCH_CUDA_ALLOC_CONF=conf)


def test_a_job_that_died_has_no_countdown(warm_job):
    warm_job.python(RUNS_JOB, "kept_views", status=1)
    (leak,) = findings_of(warm_job.report(), "leak")
    assert "run out" not in leak["title"]


def test_growing_cufft_plans_are_named(torch_job):
    source = foreign_libraries(torch_job, "libcufft.so.12") + """
    for _ in range(150):
        mib(1).fill_(1)
        take("libcufft.so.12", 16)
        time.sleep(0.02)
    """  # fmt: skip
    torch_job.python(PRELUDE + source)
    (leak,) = findings_of(torch_job.report(), "leak")
    assert leak["metrics"]["reason"] == "library-cache"
    assert "cufft_plan_cache.max_size" in leak["advice"]


POOLS = {"xla_cuda_plugin.so": "XLA_PYTHON_CLIENT_PREALLOCATE", "cupy/memory.so": "free_all_blocks"}


def with_pool(job, library):
    (job.folder / library).parent.mkdir(exist_ok=True)
    return PRELUDE + foreign_libraries(job, library) + f'    take("{library}", 12000)\n'


@pytest.mark.parametrize("library", POOLS)
def test_another_frameworks_pool_is_named(warm_job, library):
    warm_job.python(with_pool(warm_job, library) + "    mib(8000)", status=1)
    (finding,) = warnings_of(warm_job.report())
    assert finding["metrics"]["reason"] == "preallocated-pool"
    assert POOLS[library] in finding["advice"]


@pytest.mark.parametrize("library", POOLS)
def test_rules_cannot_see_into_such_a_pool(warm_job, library):
    warm_job.python(with_pool(warm_job, library) + """
    for _ in range(100):
        mib(1).fill_(1)
        time.sleep(0.01)
    """)  # fmt: skip
    checks = [check for check in warm_job.report()["checks"] if check["rule"] in ("oom", "leak")]
    assert [check["status"] for check in checks] == ["unavailable"] * 2
    assert all("memory pool of its own" in check["reason"] for check in checks)

"""Exits, signals, host memory and hardware faults open the report."""

import signal

import pytest
from composer import Composer
from support import (
    BUILD,
    DECODER,
    GIB,
    LIBRARY,
    TRACES,
    findings_of,
    kernalin,
    report_on,
    status_of,
    warnings_of,
)

WORKS = """
    import cu, os, signal, sys, time
    cu.use_device()
    cu.launcher(cu.kernel())()  # launches
    {}
"""


@pytest.mark.parametrize("staging", ["auto", "memory"])
@pytest.mark.parametrize(
    ("ending", "status", "words", "number"),
    [
        ("sys.exit(3)", 3, "Exited with status 3", None),
        ("os.abort()", -6, "Aborted (SIGABRT)", 6),
        ("raise KeyboardInterrupt", -2, "Interrupted (SIGINT)", 2),
        ("signal.raise_signal(signal.SIGTERM)", -15, "Terminated (SIGTERM)", 15),
        ("time.sleep(0.5); cu.ctypes.string_at(0)", -11, "Killed by a signal", None),
    ],
)
def test_a_bad_end_opens_the_verdict_and_fails_no_gate(job, ending, status, words, number, staging):
    job.python(WORKS.format(ending), status=status, KERNALIN_STAGING=staging)
    report = job.report()
    where = f"job.py:{job.line('# launches')}"
    assert report["verdict"].startswith(f"{words}, last at {where}; the GPU had no part in it. ")
    assert "Nothing worth fixing" not in report["verdict"]
    assert report["processes"][0]["signal"] == report["ending"]["metrics"]["signal"] == number
    assert words in kernalin("watch", "--once", job.traces).stdout
    kernalin("report", "--fail-on", "info", job.traces)


def test_run_records_a_signal_that_the_job_cannot_see(job):
    command = job.script(WORKS.format("cu.ctypes.string_at(0)"))
    job.run(DECODER, "run", "--", *command, preload=None, status=-signal.SIGSEGV)
    assert "Crashed on the CPU (SIGSEGV)" in job.stderr
    assert job.process()["signal"] == signal.SIGSEGV


@pytest.mark.parametrize(
    "survives",
    [
        "signal.signal(signal.SIGTERM, lambda *_: None)",
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])",
    ],
)
def test_a_signal_that_the_job_survives_is_not_its_end(job, survives):
    ending = f"{survives}; os.kill(os.getpid(), signal.SIGTERM); cu.ctypes.string_at(0)"
    job.python(WORKS.format(ending), status=-11)
    assert job.process()["signal"] is None


def test_a_clean_exit_has_no_ending(job):
    job.python(WORKS.format(""))
    assert job.report()["ending"] is None


def test_a_worker_that_its_parent_dismissed_is_no_bad_end(job):
    job.python("""
        import cu, multiprocessing, time
        def work(ready):
            cu.use_device()
            ready.set()
            time.sleep(60)
        ready = multiprocessing.Event()
        worker = multiprocessing.Process(target=work, args=[ready])
        worker.start()
        ready.wait()
        worker.terminate()
        worker.join()
        cu.use_device()
    """)
    report = report_on(job.traces)
    assert sorted(process["ended"] for process in report["processes"]) == ["exit", "killed"]
    assert report["ending"] is None


def test_the_gpu_is_not_cleared_where_a_pool_or_a_loss_could_hide_its_part(tmp_path):
    pooled, lossy = Composer(None, file="/venv/site-packages/jax/_src/api.py"), Composer(None)
    lossy.lost[0] = 1
    for job in (pooled, lossy):
        job.launch(1)
        verdict = report_on(job.write(tmp_path / "job", status=1))["verdict"]
        assert verdict.startswith("Exited with status 1")
        assert "no part" not in verdict


CGROUPS = {
    "v2": ("0::/job/step\n", "sys/fs/cgroup", "memory.max", "max", "anon", "shmem"),
    "v1": (
        "5:cpu:/\n4:memory:/job/step\n0::/\n",
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "9223372036854771712",
        "total_rss",
        "total_shmem",
    ),
}


def in_cgroup(job, version, share, ending="time.sleep(0.6); cu.die()", status=-9):
    """The limit of 1 GiB is on the parent of the job's cgroup. Page cache fills the rest."""
    line, root, limit, none, anonymous, shared = CGROUPS[version]
    half = int(share * GIB / 2)
    used = f"{anonymous} {half}\n{shared} {half}"
    files = {
        "proc/self/cgroup": line,
        f"{root}/job/step/{limit}": none,
        f"{root}/job/{limit}": GIB,
        f"{root}/job/memory.stat": f"file {GIB}\nin{anonymous} 1\n{used}",
    }
    for name, text in files.items():
        (job.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (job.folder / name).write_text(f"{text}\n")
    preload = f"{LIBRARY}:{BUILD}/hosts/libfake_cgroup.so"
    return job.python(WORKS.format(ending), status=status, preload=preload).report()


@pytest.mark.parametrize("version", CGROUPS)
def test_a_kill_at_the_cgroups_limit(job, version):
    report = in_cgroup(job, version, 0.96875)
    (finding,) = warnings_of(report)
    assert (finding["rule"], finding["severity"]) == ("host-oom", "critical")
    assert (finding["metrics"]["used_bytes"], finding["metrics"]["limit_bytes"]) == (992 << 20, GIB)
    assert 1 << 20 < finding["metrics"]["resident_bytes"] < GIB
    assert "The GPU had no part in it" in report["verdict"]


@pytest.mark.parametrize(
    "options",
    [{"share": 0.9}, {"share": 0.99, "ending": "time.sleep(0.6); os.abort()", "status": -6}],
)
def test_room_to_spare_or_another_signal_is_no_host_oom(job, options):
    assert status_of(in_cgroup(job, "v2", **options), "host-oom") == "clean"


SAMPLED = "time.sleep(0.7); "


def test_a_gpu_that_fell_off_the_bus_is_blamed_and_its_kernel_is_not(job):
    ending = SAMPLED + "cu.launch(cu.kernel('faults')); sys.exit(cu.cuCtxSynchronize() != 0)"
    job.python(WORKS.format(ending), status=1, STANDIN_XID=79, STANDIN_ERROR=719)
    (finding,) = warnings_of(job.report())
    assert (finding["rule"], finding["severity"]) == ("gpu-error", "critical")
    assert "fallen off the bus (Xid 79)" in finding["title"]
    assert len(job.events("gpu_fault")) == 1


@pytest.mark.parametrize(("xid", "severities"), [(94, ["warning"]), (31, [])])
def test_an_xid_that_the_job_outlives(job, xid, severities):
    job.python(WORKS.format(SAMPLED), STANDIN_XID=xid)
    assert [f["severity"] for f in findings_of(job.report(), "gpu-error")] == severities


def test_a_gate_on_a_rule_that_could_not_be_checked_does_not_pass():
    done = kernalin("report", "--fail-on", "hang", TRACES / "gpt2_train.kernalin", status=2)
    assert "needs several ranks" in done.stderr


def test_no_recorded_job_that_ended_badly_is_all_clear():
    endings = 0
    for path in [*TRACES.rglob("*.kernalin*"), *(TRACES / "endings").glob("*/")]:
        report = report_on(path)
        if any(p["ended"] == "killed" or p["exit_status"] for p in report["processes"]):
            endings += 1
            assert report["ending"]["title"] in report["verdict"], path
            assert "Nothing worth fixing" not in report["verdict"], path
    assert endings


def test_a_running_job_that_has_fallen_silent_is_placed(job):
    clock = BUILD / "hosts/libfast_clock.so"
    waits = f"""input(); cu.ctypes.CDLL("{clock}").speed_up()
    input()  # waits"""
    process = job.start(
        *job.script(WORKS.format(waits)), preload=f"{LIBRARY}:{clock}", KERNALIN_CLOCK="monotonic"
    )
    job.wait_for(lambda: job.process()["counts"]["launches"])
    assert "Still running" not in job.report()["verdict"]
    print(file=process.stdin, flush=True)
    job.wait_for(lambda: job.process()["quiet_ns"] > 600e9)
    report = job.report()
    assert report["verdict"].startswith("Still running, but with no CUDA call for ")
    assert f"; it is at job.py:{job.line('# waits')}. " in report["verdict"]
    assert (report["findings"], report["ending"]) == ([], None)

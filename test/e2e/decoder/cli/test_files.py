"""What the command does with the files around it."""

import gzip
import json
import pickle
import signal

import pytest
from composer import MS, loop
from support import BUILD, DECODER, PRELUDE, TRACES, kernalin, report_on

TRACE = TRACES / "timed/oom.kernalin"


def profile(seconds):
    events = loop(lambda job: job.large_launch(1, MS), "profile", seconds).profile
    return json.dumps({"traceEvents": events}).encode()


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.kernalin", TRACE.read_bytes()), ("a.json", profile(0.05))],
    ids=["trace", "profile"],
)
def test_a_copy_counts_once(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    (tmp_path / f"copy of {name}").write_bytes(content)
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(content))
    for paths in ([tmp_path], [tmp_path / name, tmp_path / f"{name}.gz", tmp_path]):
        assert len(report_on("--run=all", *paths)["processes"]) == 1


def test_profiles_that_only_begin_alike_are_two(tmp_path):
    for seconds in (0.5, 0.6):
        (tmp_path / f"{seconds}.json").write_bytes(profile(seconds))
    assert len(report_on(*tmp_path.iterdir())["processes"]) == 2


def test_of_a_running_jobs_copies_the_latest_counts(job):
    job.python("""
        import cu, glob, shutil, time
        cu.launch(cu.kernel())
        shutil.copy(*glob.glob("kernalin-traces/*"), "kernalin-traces/a.kernalin")
        cu.launch(cu.kernel())
    """)
    assert job.process()["counts"]["launches"] == 2


def test_a_gzipped_trace_is_unpacked_under_tmpdir(tmp_path):
    (packed := tmp_path / "a.kernalin.gz").write_bytes(gzip.compress(TRACE.read_bytes()))
    (scratch := tmp_path / "scratch").mkdir()
    assert kernalin("dump", "--last=1", packed, TMPDIR=scratch).stdout
    assert list(scratch.iterdir()) == []
    scratch.rmdir()
    assert f"unpacked in {scratch}" in kernalin("dump", packed, TMPDIR=scratch, status=2).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_export_leaves_nothing(job, number):
    """It waits in addr2line, with its output open."""
    job.run(BUILD / "samples/driver_churn")
    (out := job.folder / "out").mkdir()
    (job.folder / "addr2line").write_text("#!/bin/sh\nexec /bin/sleep 5\n")
    (job.folder / "addr2line").chmod(0o755)
    command = (DECODER, "export", "--format=perfetto", "-o", out / "job.pftrace")
    command = ("/usr/bin/env", "--default-signal", *command)  # the tests may run under nohup
    export = job.start(*command, preload=None, PATH=job.folder)
    job.wait_for(lambda: list(out.iterdir()))
    export.send_signal(number)
    assert (export.wait(), list(out.iterdir())) == (-number, [])


@pytest.mark.parametrize("kind", ["perfetto", "pprof", "snapshot", "tables"])
def test_no_export_fails_without_a_word(tmp_path, kind):
    (tmp_path / "a.pickle").write_bytes(pickle.dumps({"segments": [], "device_traces": [[]]}))
    done = kernalin("export", f"--format={kind}", "-oout", "a.pickle", cwd=tmp_path, status=None)
    assert (done.returncode == 0) == (tmp_path / "out").exists()
    assert done.returncode == 0 or "a.pickle: " in done.stderr


def test_the_command_says_which_files_the_page_quotes(tmp_path):
    (source := tmp_path / "settings.py").write_text("line\n" * 20)
    job = loop(lambda job: job.launch(10, 200), "profile", 0.1)
    text = json.dumps({"traceEvents": job.profile})
    for path, said in (
        (source, f"The page quotes a few lines of {source}.\n"),
        ("/no/such.py", ""),
    ):
        (tmp_path / "a.json").write_text(text.replace(job.file, str(path)))
        assert kernalin("report", "--html=a.html", "a.json", cwd=tmp_path).stderr == said


def test_one_segment_is_scored_in_bytes(warm_job):
    warm_job.python(PRELUDE + "    kept = torch.empty(512, dtype=torch.uint8, device='cuda')")
    assert "fragmentation 2.00 MiB unused" in kernalin("report", warm_job.traces).stdout

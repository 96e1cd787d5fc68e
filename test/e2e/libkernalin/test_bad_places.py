"""Whatever happens to the folder or the trace, the job goes on."""

import os
import shutil
import subprocess

import pytest
from support import BUILD, LIBRARY, MIB, NOISE, report_on

USES_CUDA = """
    import ctypes, cu, glob, os, sys
    cu.use_device()
    cu.launch(cu.kernel())
"""
SMALL = {"KERNALIN_RING_SIZE": "4M"}


def start_waiting(job, **variables):
    process = job.start(*job.script(USES_CUDA + "    print(flush=True); input()"), **variables)
    process.stdout.readline()
    return process


@pytest.mark.parametrize("mode", ["flight", "counters", "nonsense"])
def test_disabled_it_is_inert(job, mode):
    source = USES_CUDA + """
    libc = ctypes.CDLL(None)
    print(len(os.listdir("/proc/self/task")), libc.getenv(b"NVTX_INJECTION64_PATH"))
    """  # fmt: skip
    job.python(source, KERNALIN_DISABLE="1", KERNALIN_MODE=mode)
    assert (job.stdout, job.stderr, job.traces.exists()) == ("1 0\n", "", False)


def test_disable_0_records(job):
    assert job.python(USES_CUDA, KERNALIN_DISABLE="0").process()["counts"]["launches"] == 1


def test_a_crash_loop_keeps_its_newest_traces_under_the_cap(job):
    made = []
    for _ in range(9):
        job.python(USES_CUDA + "    cu.die()", status=-9, **SMALL, KERNALIN_DIR_SIZE="8M")
        made += set(job.files) - set(made)
        assert sum(file.stat().st_size for file in job.files) <= 8 * MIB
    assert job.files == sorted(made[-4:])


def test_the_cap_deletes_no_live_trace_and_nothing_else(job):
    job.traces.mkdir()
    kept = [job.traces / name for name in ("notes.txt", "other.kernalin", "../outside")]
    for path in kept:
        path.write_text("mine")
    (job.traces / "link.kernalin").symlink_to(kept[2])
    capped = SMALL | {"KERNALIN_DIR_SIZE": "9M"}
    live = [start_waiting(job, **capped) for _ in range(2)]
    before = job.files
    job.python(USES_CUDA, **capped)
    (line,) = job.stderr.splitlines()
    assert "KERNALIN_DIR_SIZE" in line
    assert (job.files, [path.read_text() for path in kept]) == (before, ["mine"] * 3)
    assert [process.poll() for process in live] == [None] * 2


def test_a_trace_or_its_folder_may_be_deleted_under_the_job(job):
    source = USES_CUDA + f"""
    print(flush=True); input()
    ctypes.CDLL("{NOISE}").make_noise(300_000)
    """  # fmt: skip
    process = job.start(*job.script(source), **SMALL)
    process.stdout.readline()
    shutil.rmtree(job.traces)
    process.stdin.write("\n")
    assert job.finish(process).stderr == ""


def test_staged_in_memory_a_trace_may_be_truncated_under_the_job(job):
    source = USES_CUDA + f"""
    os.truncate(*glob.glob("kernalin-traces/*"), 0)
    ctypes.CDLL("{NOISE}").make_noise(20_000)
    """  # fmt: skip
    job.python(source, KERNALIN_STAGING="memory")
    assert job.process()["counts"]["launches"] > 0


def test_a_limit_that_falls_later_stops_only_the_recording(job):
    source = USES_CUDA + f"""
    import resource, signal, time
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    ctypes.CDLL("{NOISE}").make_noise(20_000)
    """  # fmt: skip
    job.python(source, **SMALL)
    (line,) = job.stderr.splitlines()
    assert "recording stopped" in line
    assert job.process()["counts"]["launches"] > 0


def test_a_trace_holds_no_arguments_and_no_environment(job):
    secret = "hunter2-" + os.urandom(4).hex()
    source = USES_CUDA + "    cu.die()"
    job.python(source, f"--token={secret}", status=-9, API_TOKEN=secret)
    data = job.files[0].read_bytes()
    assert b"job.py" in data
    assert secret.encode() not in data


def test_disabled_it_leaves_pytorch_alone(torch_job):
    source = """
        import torch
        torch.empty(1 << 20, device="cuda")
        print("libunwind" in open("/proc/self/maps").read())
    """
    torch_job.python(source, KERNALIN_DISABLE="1")
    assert (torch_job.stdout, torch_job.stderr, torch_job.files) == ("False\n", "", [])


needs_namespaces = pytest.mark.skipif(
    subprocess.run("unshare -rmpf true", shell=True, check=False).returncode != 0,
    reason="user namespaces are not allowed here",
)


def on_a_mount(job, options, source):
    """Runs with the trace folder on a file system of its own, and keeps what was written there."""
    job.traces.mkdir()
    script = f'mount -t tmpfs -o {options} none kernalin-traces && LD_PRELOAD={LIBRARY} "$@"'
    script += " && cp -r kernalin-traces kept"
    job.run("unshare", "-rm", "sh", "-c", script, "sh", *job.script(source), preload=None)
    (line,) = job.stderr.splitlines()
    return line


@needs_namespaces
@pytest.mark.parametrize(("options", "why"), [("size=1M", "No space"), ("ro", "Read-only")])
def test_a_full_or_read_only_disk_at_the_start(job, options, why):
    fills = """
    import contextlib, os
    with contextlib.suppress(OSError):
        os.write(os.open("kernalin-traces", os.O_TMPFILE | os.O_WRONLY), bytes(1 << 20))
    """
    assert why in on_a_mount(job, options, fills + USES_CUDA)
    assert list((job.folder / "kept").iterdir()) == []


@needs_namespaces
def test_a_disk_that_fills_later(job):
    source = USES_CUDA + f"""
    import time
    for _ in range(200):
        ctypes.CDLL("{NOISE}").make_noise(1000)
        time.sleep(0.001)
    """  # fmt: skip
    assert "recording stopped" in on_a_mount(job, "size=9M", source)
    (process,) = report_on(job.folder / "kept")["processes"]
    assert process["counts"]["launches"] > 10_000
    assert process["losses"]["unreadable_chunks"] == 0


@needs_namespaces
def test_the_same_pid_in_two_containers(job):
    for _ in range(2):
        job.run("unshare", "-rpf", *job.script(USES_CUDA))
    assert [(p["pid"], p["counts"]["launches"]) for p in job.report()["processes"]] == [(1, 1)] * 2


@pytest.mark.parametrize(
    ("fault", "ending", "said"),
    [
        ("dead", "sys.exit", "did not answer"),
        ("stalls", "sys.exit", ""),
        ("stalls", "os._exit", ""),
    ],
)
def test_a_file_system_that_stops_answering_does_not_stop_the_job(job, fault, ending, said):
    source = USES_CUDA + f"""
    ctypes.CDLL("{NOISE}").make_noise(300_000)
    {ending}(3)
    """  # fmt: skip
    command = job.script(source)
    preload = f"{LIBRARY}:{BUILD}/hosts/libbad_disk.so"
    job.run(command[0], "-B", command[1], preload=preload, BAD_DISK=fault, status=3)
    assert said in job.stderr
    assert len(job.stderr.splitlines()) == bool(said)


@pytest.mark.parametrize("ending", ["sys.exit", "os._exit"])
def test_on_a_network_file_system_nothing_is_mapped(job, ending):
    job.python(USES_CUDA + f"    {ending}(0)", preload=f"{LIBRARY}:{BUILD}/hosts/libbad_disk.so")
    process = job.process()
    assert (process["durability"], process["ended"]) == ("on-flush", "exit")
    assert process["counts"]["launches"] == 1


def test_an_exit_in_the_midst_of_a_flush_keeps_the_calls_made_since(job):
    job.python(USES_CUDA + """
    ctypes.CDLL(None).await_write()
    cu.launch(cu.kernel("last"))
    os._exit(0)
    """, preload=f"{LIBRARY}:{BUILD}/hosts/libbad_disk.so")  # fmt: skip
    assert job.process()["counts"]["launches"] == 2


@pytest.mark.parametrize(
    "trouble", [{"KERNALIN_RING_SIZE": "banana"}, {"KERNALIN_DIR": "/dev/null"}]
)
@pytest.mark.parametrize(
    ("shell", "opening"),
    [
        ("", 'os.close(2); assert os.open("data", FLAGS) == 2'),
        ("", 'os.dup2(os.open("data", FLAGS), 2)'),
        ("2>&-", 'assert os.open("data", FLAGS) == 2'),
    ],
)
def test_no_message_lands_in_a_file_that_took_stderrs_place(job, shell, opening, trouble):
    source = f"    import os\n    FLAGS = os.O_CREAT | os.O_WRONLY\n    {opening}" + USES_CUDA
    job.run("sh", "-c", f'exec "$@" {shell}', "sh", *job.script(source), **trouble)
    assert (job.folder / "data").read_text() == ""


def test_a_message_reaches_a_stderr_that_was_put_back(job):
    moves = "    import os\n    kept = os.dup(2); os.close(2); os.dup2(kept, 2)"
    job.python(moves + USES_CUDA, KERNALIN_RING_SIZE="banana")
    assert "banana" in job.stderr

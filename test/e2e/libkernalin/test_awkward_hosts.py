"""Hosts with awkward habits end as they would without the recorder, and get a right trace."""

import errno
import signal
import subprocess

import pytest
from support import BUILD, DECODER, HOSTS, IS_ARM, LIBRARY, LOADER, ROOT

# The exit status, how the trace says that it ended, and how many processes use CUDA.
HABITS = {
    "forks": (0, "exit", 7),
    "forks_while_stacks_are_taken": (0, "exit", 1),
    "vforks": (0, "exit", 1),
    "execs": (0, "exit", 1),
    "exits_at_once": (7, "exit", 1),
    "aborts": (-signal.SIGABRT, "killed", 1),
    "faults": (-signal.SIGSEGV, "killed", 1),
    "daemonizes": (0, "exit", 2),
    "closes_everything": (0, "exit", 1),
    "exits_while_threads_launch": (0, "exit", 1),
    "has_many_short_threads": (0, "exit", 1),
    "has_many_live_threads": (0, "exit", 1),
    "has_small_stacks": (0, "exit", 1),
    "takes_signals": (0, "exit", 1),
    "jumps_out_of_a_call": (0, "exit", 1),
    "cancels_a_call": (0, "exit", 1),
    "has_a_cancellation_pending": (0, "exit", 1),
    "forks_and_exits_while_cancelled": (5, "exit", 1),
}


# A sanitizer takes faults over, and cannot start a thread in a child that was forked among threads.
BEYOND_SANITIZERS = {"faults", "forks", "daemonizes"}


# The thread sanitizer cannot see the loader's lock. It excuses reading a module's name, but not the
# name's final zero, which it then reports if the path's length is a multiple of eight.
LOADERS_OWN_CALLS = f"called_from_lib:{LOADER}\n"


needs_sanitizer = pytest.mark.skipif(IS_ARM, reason="when emulated, one takes minutes to start")


def runtime_of(sanitizer):
    name = f"-print-file-name=lib{sanitizer[0]}san.so"
    return subprocess.check_output(["cc", name], text=True).strip()


@pytest.mark.parametrize("habit", HABITS)
def test_a_habit(job, habit):
    job.run(BUILD / "hosts/awkward", habit, preload=None, status=HABITS[habit][0])
    check_habit(job, habit, job.start(BUILD / "hosts/awkward", habit))


@needs_sanitizer
@pytest.mark.parametrize("habit", sorted(HABITS.keys() - BEYOND_SANITIZERS))
@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_habit_under_a_sanitizer(job, sanitizer, habit):
    preload = f"{runtime_of(sanitizer)}:{BUILD}/{sanitizer}/libkernalin.so"
    (job.folder / "unseen").write_text(LOADERS_OWN_CALLS)
    options = {
        "ASAN_OPTIONS": "detect_leaks=0",
        "TSAN_OPTIONS": "atexit_sleep_ms=0 suppressions=unseen",
    }
    host = BUILD / sanitizer / "awkward"
    check_habit(job, habit, job.start(host, habit, preload=preload, **options))


def build_host(job, sanitizer, *sources):
    flags = [f"-fsanitize={sanitizer}", "-g", "-D_GNU_SOURCE", f"-I{ROOT}", "-o", "host"]
    sources = [HOSTS / "routes.c", *sources, BUILD / "standin/libcuda.so.1"]
    job.run("gcc", *flags, *sources, "-ldl", preload=None)
    return "./host", "linked", "legacy"


@needs_sanitizer
@pytest.mark.parametrize("sanitizer", ["address", "leak", "thread", "undefined"])
def test_a_host_that_was_built_with_a_sanitizer(job, sanitizer):
    host = build_host(job, sanitizer)
    assert job.run(*host, KERNALIN_DISABLE=1).stderr == ""
    assert job.run(*host).stderr == ""
    assert job.process()["counts"]["launches"] == 1


OWN_DEFAULTS = """
    #include <stdlib.h>
    const char *__asan_default_options(void) { return "exitcode=42"; }
    __attribute__((destructor)) void overrun(void) { ((volatile char *)malloc(1))[1] = 0; }
"""


@needs_sanitizer
def test_the_address_sanitizer_keeps_a_programs_own_defaults_and_finds_its_bug(job):
    (job.folder / "own.c").write_text(OWN_DEFAULTS)
    job.run(DECODER, "run", *build_host(job, "address", "own.c"), preload=None, status=42)
    assert "heap-buffer-overflow" in job.stderr
    assert job.process()["counts"]["launches"] == 1


@needs_sanitizer
def test_the_address_sanitizer_keeps_another_preloaded_librarys_defaults(job):
    (job.folder / "own.c").write_text('char *__asan_default_options(void) { return "atexit=1"; }')
    job.run("gcc", "-shared", "-fPIC", "-o", "own.so", "own.c", preload=None)
    job.run(*build_host(job, "address"), preload=f"{LIBRARY}:./own.so")
    assert "AddressSanitizer exit stats" in job.stderr


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("allocator", ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"])
def test_beside_another_malloc(job, allocator, order):
    preload = ":".join([str(LIBRARY), allocator][::order])
    check_habit(job, "forks", job.start(BUILD / "hosts/awkward", "forks", preload=preload))


def test_an_exception_and_a_threads_exit_pass_through_a_hook(job):
    process = job.run(BUILD / "hosts/throws").process()
    assert job.stdout == "through the hook\n2\n"
    assert (process["counts"]["launches"], process["unfinished_calls"]) == (5, [])


# A shell that shows its arguments, more than fit in registers, and one variable.
EXECS = """
    import ctypes, cu, os, sys
    libc = ctypes.CDLL(None, use_errno=True)
    name, program = sys.argv[1], sys.argv[2].encode()
    def strings(*items):
        return (ctypes.c_char_p * len(items))(*items)
    words = (b"sh", b"-c", b'echo "$*" $WHOSE', b"0", b"1", b"", b"3", b"4", b"5", None)
    if name == "fexecve":
        program = os.open(program if os.path.exists(program) else __file__, os.O_RDONLY)
    arguments = [program, *(words if "l" in name else [strings(*words)])]
    arguments += [strings(b"WHOSE=given", None)] if name.endswith("e") else []
    cu.use_device()
    cu.launch(cu.kernel())
    print(getattr(libc, name)(*arguments), ctypes.get_errno(), flush=True)
    cu.launch(cu.kernel())
    os.kill(os.getpid(), 9)
"""
EXEC_CALLS = ["execl", "execle", "execlp", "execv", "execve", "execvp", "execvpe", "fexecve"]


@pytest.mark.parametrize("call", EXEC_CALLS)
def test_an_exec_is_an_orderly_end(job, call):
    preload = f"{LIBRARY}:{BUILD}/hosts/libbad_disk.so"  # where unflushed events would be lost
    job.python(EXECS, call, "sh" if "p" in call else "/bin/sh", preload=preload, WHOSE="own")
    assert job.stdout == f"1  3 4 5 {'given' if call.endswith('e') else 'own'}\n"
    process = job.process()
    assert (process["ended"], process["exit_status"]) == ("exit", None)
    assert process["counts"]["launches"] == 1


@pytest.mark.parametrize("call", EXEC_CALLS)
def test_an_exec_that_fails_ends_nothing(job, call):
    job.python(EXECS, call, "/no/such/program", status=-signal.SIGKILL)
    assert job.stdout == f"-1 {errno.EACCES if call == 'fexecve' else errno.ENOENT}\n"
    process = job.process()
    assert (process["ended"], process["counts"]["launches"]) == ("killed", 2)


def check_habit(job, habit, process):
    status, ending, count = HABITS[habit]
    job.finish(process, status)
    traces = job.report()["processes"]
    (first,) = (trace for trace in traces if trace["pid"] == process.pid)
    assert (job.stderr, first["ended"], len(traces)) == ("", ending, count)
    if (launches := int(job.stdout)) >= 0:
        assert 0 <= launches - first["counts"]["launches"] <= first["lost_events"]
        assert first["unfinished_calls"] == []
    assert {trace["counts"]["launches"] for trace in traces if trace is not first} <= {5}
    assert first["losses"]["unreadable_chunks"] == 0

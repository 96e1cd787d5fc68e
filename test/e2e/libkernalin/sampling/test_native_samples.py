"""The native stack of another thread: sampled directly by native_sampler.c, and in real stalls."""

import bisect
import collections
import functools
import itertools
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import BUILD, HOSTS, IS_ARM, ROOT, events_of

STRESS_SAMPLES = 4000 * int(os.environ.get("KERNALIN_SEEDS", "1"))
GUARDED_BRANCHES = "-mbranch-protection=standard" if IS_ARM else "-fcf-protection"
BUILDS = {
    "no_frame_pointers": ["-O2", "-fomit-frame-pointer"],
    "frame_pointers": ["-O2", "-fno-omit-frame-pointer", GUARDED_BRANCHES],
    "unoptimized": ["-O0"],
    "linked_as_pytorch_on_arm": ["-O2", "-Wl,-Ttext-segment=0x400000"],
}
OURS = ("work.so", "first.so", "other.so")
# Whom each function of sampled_work.c calls. "system" is any function of glibc's.
CALLS = {
    "system": {"system", "compare", "calls_and_returns", "live_briefly", "swaps_libraries"},
    "calls_and_returns": {"branch"},
    "live_briefly": {"branch", "system"},
    "branch": {
        *("branch", "large_frame", "variable_frame", "aligned_frame", "many_arguments", "system")
    },
    "large_frame": {"rest"},
    "aligned_frame": {"rest"},
    "many_arguments": {"rest"},
    "compare": {"rest"},
    "variable_frame": {"spin", "system"},
    "on_alarm": {"spin"},
    "rest": {"spin", "doze"},
    "doze": {"system"},
}


def may_use_perf():
    paranoid = Path("/proc/sys/kernel/perf_event_paranoid")
    unfiltered = re.search(r"Seccomp:\s+0", Path("/proc/self/status").read_text())
    return unfiltered and paranoid.exists() and int(paranoid.read_text()) <= 2


needs_perf = pytest.mark.skipif(not may_use_perf(), reason="perf_event_open is not allowed here")


class Samples:
    """`stacks` counts each stack, as (module, function) from the innermost frame out."""

    def __init__(self, job, case, count, build="no_frame_pointers"):
        flags = ["-D_GNU_SOURCE", "-shared", "-fPIC", "-fno-optimize-sibling-calls", *BUILDS[build]]
        job.run("cc", *flags, "-o", OURS[0], HOSTS / "sampled_work.c", preload=None)
        for copy in OURS[1:]:
            shutil.copy(job.folder / OURS[0], job.folder / copy)
        job.run(BUILD / "hosts/native_sampler", "./work.so", case, str(count), preload=None)
        figures, *lines = (line.split() for line in job.stdout.splitlines())
        self.library = job.folder / OURS[0]
        self.dictionary_bytes = int(figures[1])
        self.stacks = collections.Counter()
        frame_of = functools.cache(self.frame_of)
        for times, *frames in lines:
            self.stacks[tuple(map(frame_of, frames))] += int(times)
        self.unknown = self.stacks.pop((), 0)
        self.ids = sum(len(line) > 1 for line in lines)
        print(f"{case}, {build}: {self.stacks.total()} of {count} known, {figures[0]} us each")

    def frame_of(self, text):
        path, _, address = text.rpartition(":")
        if Path(path).name not in OURS:
            return "system", "system"
        command = ["addr2line", "-f", "-e", self.library, hex(int(address) - 1)]
        function = subprocess.check_output(command, text=True).split()[0]
        return Path(path).name, function

    def own_functions(self):
        return {
            tuple(function for module, function in stack if module in OURS) for stack in self.stacks
        }

    def pairs(self):
        """(caller, callee) of every two frames, less the stubs of the PLT, which have no name."""
        named = ([frame for frame in stack if frame[1] != "??"] for stack in self.stacks)
        return {(caller, callee) for stack in named for callee, caller in itertools.pairwise(stack)}

    def impossible_calls(self):
        calls = {(caller, callee) for (_, caller), (_, callee) in self.pairs()}
        return {(caller, callee) for caller, callee in calls if callee not in CALLS.get(caller, ())}


@needs_perf
@pytest.mark.parametrize("build", BUILDS)
def test_a_running_thread_has_one_id_for_one_function(job, build):
    samples = Samples(job, "runs", 500, build)
    assert samples.own_functions() == {("spin", "rest", "large_frame", "stay", "runs")}
    assert samples.ids == 1


@pytest.mark.parametrize("build", BUILDS)
def test_a_blocked_thread_has_its_whole_stack(job, build):
    samples = Samples(job, "blocks", 100, build)
    assert samples.own_functions() == {("doze", "rest", "large_frame", "stay", "blocks")}
    assert next(iter(samples.stacks))[0] == ("system", "system")


@pytest.mark.parametrize("build", BUILDS)
def test_a_return_address_left_by_an_earlier_call_is_no_frame(job, build):
    samples = Samples(job, "blocks_above_old_frames", 100, build)
    assert samples.own_functions() == {("wait_in_own_frame", "blocks_above_old_frames")}


@pytest.mark.parametrize("build", BUILDS)
def test_every_caller_calls_its_callee(job, build):
    samples = Samples(job, "calls_and_returns", STRESS_SAMPLES, build)
    assert samples.impossible_calls() == set()
    callers = {caller for (_, caller), _ in samples.pairs()}
    assert callers >= {"calls_and_returns", "large_frame", "many_arguments", "compare"}


def test_threads_may_exit_during_a_sample(job):
    samples = Samples(job, "starts_threads", STRESS_SAMPLES)
    assert samples.impossible_calls() == set()
    assert any("live_briefly" in functions for functions in samples.own_functions())


def test_a_library_is_not_taken_for_the_one_that_had_its_address(job):
    samples = Samples(job, "swaps_libraries", STRESS_SAMPLES)
    pairs = samples.pairs()
    entered = {(caller, module) for (_, caller), (module, name) in pairs if name == "plugin_work"}
    assert entered == {("use_first", "first.so"), ("use_other", "other.so")}


@needs_perf
def test_the_thread_may_hold_the_loaders_lock(job):
    samples = Samples(job, "holds_the_loaders_lock", 500)
    assert samples.own_functions() == {
        ("spin", "rest", "large_frame", "stay", "visit_module", "holds_the_loaders_lock")
    }


@needs_perf
def test_stacks_that_never_repeat_leave_room_in_the_dictionary(job):
    samples = Samples(job, "never_repeats", 3000)
    assert 200 << 10 < samples.dictionary_bytes < 300 << 10


def test_a_filter_that_kills_for_perf_costs_the_samples_and_one_note(job):
    samples = Samples(job, "runs_under_a_filter", 100)
    assert (samples.unknown, samples.ids) == (100, 0)
    assert str(job.report()).count("not tried under a seccomp filter") == 1


def numbered_stalls(path):
    """(how many launches came before, sample) for each stack sample."""
    events = events_of(path, "--stacks")
    launches = [event["ns"] for event in events if event["kind"] == "launch"]
    samples = (event for event in events if event["kind"] == "stack_sample")
    return [(bisect.bisect(launches, s["ns"] - s["duration_ns"] // 2), s) for s in samples]


@needs_perf
@pytest.mark.parametrize("linking", ["-pie", "-no-pie"])
def test_the_stalls_of_a_c_job_and_its_child_have_their_functions(job, linking):
    source, driver = HOSTS / "stalls_in_c.c", BUILD / "standin/libcuda.so.1"
    job.run("cc", "-D_GNU_SOURCE", f"-I{ROOT}", "-O2", "-g", linking, source, driver, preload=None)
    parent, child = job.run("./a.out").files
    for trace in (parent, child):
        seen = {
            (launches % 2, frame["function"])
            for launches, sample in numbered_stalls(trace)
            for frame in sample["native_stack"]
            if frame["function"] in ("prepare_batch", "wait_for_data")
        }
        assert seen == {(0, "prepare_batch"), (1, "wait_for_data")}


@needs_perf
def test_a_python_job_is_seen_in_a_library_and_in_a_system_call(job):
    job.python("""
        import cu, hashlib, os, threading, time
        kernel = cu.kernel()
        reader, writer = os.pipe()
        threading.Timer(0.5, lambda: os.read(reader, 1 << 20)).start()
        cu.launch(kernel)
        os.write(writer, bytes(16 * os.sysconf("SC_PAGESIZE") + 1))  # blocks
        cu.launch(kernel)
        hashlib.pbkdf2_hmac("sha256", b"a", b"b", 1_000_000)  # computes
        cu.launch(kernel)
        for count in range(5_000_000): count * count  # interprets
        cu.launch(kernel)
    """)
    modules = collections.defaultdict(set)
    for _, sample in numbered_stalls(job.traces):
        names = {Path(frame["file"]).name.partition(".")[0] for frame in sample["native_stack"]}
        modules[sample["site"] and sample["site"]["line"]] |= names
    assert {"libc", "libcrypto"} & modules[job.line("# blocks")] == {"libc"}
    assert "libcrypto" in modules[job.line("# computes")]
    assert modules.get(job.line("# interprets")) == set()

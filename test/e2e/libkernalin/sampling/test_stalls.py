"""Stack samples and garbage collections. `make test-versions` runs this file on many Pythons."""

import itertools
import json
import os
import signal

import pytest
from support import BUILD, HOSTS, PYTHON, TIMEOUT, kernalin

MS = 1_000_000
ROUNDING_NS = 20_000  # of times in the file
STRESS_SAMPLES = int(os.environ.get("KERNALIN_STRESS_SAMPLES", "20000"))
SKIPS_CALLS = ("sheds_work", "sheds_waits")
PRELUDE = """
        import ctypes, cu, gc, os, sys, threading, time
        launch = cu.launcher(cu.kernel())
        def spin(seconds):
            until = time.thread_time() + seconds
            while time.thread_time() < until:
                pass
        def in_thread(work):
            thread = threading.Thread(target=work, daemon=True)
            thread.start()
            return thread
"""
SECCOMP = """
        import os, struct
        KILL, REFUSE = 0x80000000, 0x50001
        READV, PREAD, FILTER = (270, 67, 277) if os.uname().machine == "aarch64" else (310, 17, 317)
        def forbid(actions):
            rules = [(0x20, 0, 0, 0)]
            for call, action in actions.items():
                rules += [(0x15, 0, 1, call), (6, 0, 0, action)]
            rules.append((6, 0, 0, 0x7FFF0000))
            code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *r) for r in rules))
            libc = ctypes.CDLL(None)
            assert libc.prctl(38, *map(cu.word, (1, 0, 0, 0))) == 0
            program = struct.pack("HP", len(rules), ctypes.addressof(code))
            assert libc.syscall(FILTER, 1, 1, program) == 0  # for all threads
"""


def samples_of(job):
    return job.events("stack_sample", "--stacks")


def places(event):
    return [(frame["function"], frame["line"]) for frame in event.get("stack") or []]


def inside(events, function):
    return [event for event in events if function in dict(places(event))]


def begin_of(event):
    return event["ns"] - event["duration_ns"]


def total(events, key):
    return sum(event[key] for event in events)


def between_launches(job):
    first, last = job.events("launch")
    during = [
        s for s in samples_of(job) if first["ns"] < s["ns"] - s["duration_ns"] / 2 < last["ns"]
    ]
    return first, during, last


def test_a_stall_has_its_stacks_and_tells_sleeping_from_working(job):
    job.python(f"""{PRELUDE}
        def wait():
            time.sleep(0.5)  # sleeps
        cu.use_device()
        launch()
        wait()  # waits
        spin(0.5)
        launch()
        print(threading.get_native_id())
    """)
    first, samples, last = between_launches(job)
    asleep, working = inside(samples, "wait"), inside(samples, "spin")
    assert [("wait", job.line("# sleeps")), ("<module>", job.line("# waits"))] in map(
        places, asleep
    )
    assert total(asleep, "cpu_ns") < total(asleep, "duration_ns") / 4
    assert 250 * MS < total(working, "cpu_ns") < 750 * MS
    assert {sample["sampled_thread"] for sample in samples} == {int(job.stdout)}
    ends = [first["ns"], *(sample["ns"] for sample in samples)]
    assert list(map(begin_of, samples)) == pytest.approx(ends[:-1], abs=ROUNDING_NS)
    assert ends[-1] >= begin_of(last) - ROUNDING_NS


def test_sampled_stacks_equal_those_of_launches(job):
    """The lines of launches come from Python itself; those of samples, from its tables."""
    job.python(f"""{PRELUDE}
        import asyncio, functools, operator
        def here():
            pause = functools.partial(time.sleep, 0.25)
            list(map(operator.methodcaller("__call__"), (launch, pause)))
        def generator():
            yield here()
        async def coroutine():
            await asyncio.sleep(0)
            here()
        class Größe:
            def __init__(self):
                try:
                    raise ValueError
                except ValueError:
                    self.计算(
                        1,
                    )
            def 计算(self, count):
                [here() for _ in range(count)]
        def recurse(depth):
            return recurse(depth - 1) if depth else here()
        list(generator())
        asyncio.run(coroutine())
        Größe()
        recurse(200)
        in_thread(here).join()
        exec(compile("x = 1\\n" * 3000 + "\\n" * 700 + "here()", "/made/é😀\\udcff.py", "exec"))
    """)
    launched = [launch["stack"] for launch in job.events("launch", "--stacks")]
    sampled = [sample["stack"] for sample in inside(samples_of(job), "here")]
    assert len(launched) == 6
    assert [stack for stack in launched if stack not in sampled] == []


def test_a_deep_stack_keeps_its_outer_frames(job):
    job.python(f"""{PRELUDE}
        def recurse(depth):
            return recurse(depth - 1) if depth else time.sleep(0.4)
        launch()
        recurse(900)  # outermost
        print((sys.version_info >= (3, 12)) + (sys.version_info >= (3, 15)))
    """)
    deepest = max(map(places, samples_of(job)), key=len)
    hidden_entry_frames = int(job.stdout)
    assert len(deepest) + hidden_entry_frames == 512
    assert deepest[-1] == ("<module>", job.line("# outermost"))


def test_a_long_call_is_no_stall(job):
    process = job.start(
        *job.script(f"""{PRELUDE}
        def wait_for_gpu():
            launch()
            cu.cuStreamSynchronize(cu.STUCK_STREAM)
        launch()
        in_thread(wait_for_gpu)
        sys.stdin.readline()
        spin(0.3)
        cu.die()
    """)
    )
    job.wait_for(lambda: job.events("sync"))
    process.stdin.write("\n")
    job.finish(process, -signal.SIGKILL)
    assert not inside(samples_of(job), "spin")


def test_a_background_threads_copies_do_not_end_a_stall(job):
    job.python(f"""{PRELUDE}
        def copy():
            while True:
                cu.cuMemcpyHtoDAsync_v2(address, ctypes.create_string_buffer(8), 8, 0)
                time.sleep(0.0002)
        def wait():
            time.sleep(0.4)
        address = cu.alloc(8)
        launch()
        in_thread(copy)
        wait()
        launch()
    """)
    _, samples, _ = between_launches(job)
    assert job.events("copy")
    assert max(sample["duration_ns"] for sample in inside(samples, "wait")) > 50 * MS
    assert not inside(samples, "copy")


def test_the_first_thread_is_sampled_before_it_launches(job):
    job.python(f"""{PRELUDE}
        def load():
            time.sleep(0.3)
        cu.alloc(8)
        load()
    """)
    assert inside(samples_of(job), "load")


def test_a_killed_job_shows_where_it_stood_in_few_records(job):
    process = job.start(
        *job.script(f"""{PRELUDE}
        def serve():
            time.sleep(600)
        launch()
        serve()
    """)
    )
    job.wait_for(lambda: total(inside(samples_of(job), "serve"), "duration_ns") > 2000 * MS)
    process.kill()
    job.finish(process, -signal.SIGKILL)
    samples = samples_of(job)
    serving = inside(samples, "serve")
    assert samples[-1] == serving[-1]
    assert len(serving) <= 4 + total(serving, "duration_ns") / (1000 * MS)


def test_samples_are_not_the_jobs_own_activity(job):
    job.start(
        *job.script(f"""{PRELUDE}
        launch()
        while True:
            spin(0.01)
            gc.collect()
    """)
    )
    job.wait_for(lambda: "quiet" in kernalin("watch", "--once", job.traces).stdout)
    assert job.events("stack_sample")


@pytest.mark.parametrize("staging", ["auto", "memory"])
def test_samples_reach_the_file_in_order(job, staging):
    job.python(
        f"""{PRELUDE}
        for _ in range(150):
            launch()
            time.sleep(0.006)
    """,
        KERNALIN_STAGING=staging,
    )
    times = [sample["ns"] for sample in job.events("stack_sample")]
    assert times
    assert times == sorted(times)


def test_sampled_stacks_leave_room_for_those_of_launches(job):
    job.python(
        f"""{PRELUDE}
        def recurse(depth):
            return recurse(depth - 1) if depth else time.sleep(0.1)
        def last():
            launch()
        for index in range(15):
            launch()
            exec(compile("recurse(400)", f"/made/{{index}}.py", "exec"))  # outer
        time.sleep(0.4)  # later
        last()
    """,
        KERNALIN_RING_SIZE="4M",
    )
    stacks = [sample["stack"] for sample in samples_of(job) if sample.get("stack")]
    paths = {
        path
        for stack in stacks
        for path in itertools.accumulate(map(str, reversed(stack)), lambda *both: hash(both))
    }
    assert 400 < len(paths) <= (4 << 20) / 64 / 24
    assert {job.line("# outer"), job.line("# later")} <= {stack[-1]["line"] for stack in stacks}
    assert min(len(stack) for stack in stacks if stack[-1]["line"] == job.line("# outer")) < 400
    assert places(job.events("launch", "--stacks")[-1])[0][0] == "last"
    assert not job.process()["lost_events"]


def test_calls_that_the_budget_skips_are_no_stall(job):
    job.python(
        f"""{PRELUDE}
        until = time.monotonic() + 2
        while time.monotonic() < until:
            launch()
    """,
        KERNALIN_BUDGET="0.01",
    )
    costs = job.events("cost")
    skipping = [(a["ns"], b["ns"]) for a, b in itertools.pairwise(costs) if a["op"] in SKIPS_CALLS]
    assert skipping
    for sample in job.events("stack_sample"):
        assert not any(begin < begin_of(sample) < end for begin, end in skipping)


def test_a_forked_child_samples_itself(job):
    job.python(f"""{PRELUDE}
        def child():
            launch()
            time.sleep(0.3)
        launch()
        if os.fork():
            os.wait()
        else:
            child()
    """)
    dumps = [kernalin("dump", "--json", "--stacks", file).stdout for file in job.files]
    events = [[json.loads(line) for line in dump.splitlines()] for dump in dumps]
    sampled = [[e for e in each if e["kind"] == "stack_sample"] for each in events]
    assert sorted(bool(inside(samples, "child")) for samples in sampled) == [False, True]


def test_a_job_without_python_has_samples_with_cpu_time(job):
    (job.folder / "main.c").write_text("""
        #include <time.h>
        int cuCtxSynchronize(void);
        int main(void) {
            cuCtxSynchronize();
            for (clock_t until = clock() + CLOCKS_PER_SEC / 2; clock() < until;) {}
        }
    """)
    job.run("cc", "main.c", BUILD / "standin/libcuda.so.1", preload=None)
    samples = samples_of(job.run("./a.out"))
    assert total(samples, "cpu_ns") > 200 * MS
    assert not any(map(places, samples))


def test_pytorchs_idle_autograd_thread_is_left_out(torch_job):
    torch_job.python("""
        import threading, time, torch
        def load():
            time.sleep(0.5)
        weight = torch.ones(8, device="cuda", requires_grad=True)
        (weight * weight).sum().backward()
        load()
        weight.sum()
        print(threading.get_native_id())
    """)
    samples = samples_of(torch_job)
    longest = max(inside(samples, "load"), key=lambda sample: sample["duration_ns"])
    middle = longest["ns"] - longest["duration_ns"] / 2
    assert len({launch["thread"] for launch in torch_job.events("launch")}) == 2
    assert [s["sampled_thread"] for s in samples if begin_of(s) < middle < s["ns"]] == [
        int(torch_job.stdout)
    ]


HEAP = """
        gc.disable()
        heap = [[] for _ in range(2_000_000)]
        gc.collect()
        gc.enable()
        launch()
"""


def collections_of(job):
    return [e for e in job.events("cpu_work", "--stacks") if e["op"].startswith("gc")]


def test_a_called_collection_has_its_line_generation_and_length(job):
    job.python(f"""{PRELUDE}{HEAP}
        def tidy():
            gc.collect()  # collects
        time.sleep(0.05)
        launch()
        tidy()
        launch()
        time.sleep(0.2)
        print(gc.callbacks)
    """)
    (collection,) = inside(collections_of(job), "tidy")
    _, before, after = job.events("launch")
    assert (collection["op"], collection["generation"]) == ("gc_called", 2)
    assert places(collection)[0] == ("tidy", job.line("# collects"))
    assert begin_of(collection) >= before["ns"] - 2 * MS
    assert 0 < collection["duration_ns"] <= after["ns"] - before["ns"] + 2 * MS
    assert any("collected" in sample for sample in inside(samples_of(job), "tidy"))
    assert job.stdout == "[]\n"


def test_collections_that_python_starts_are_not_taken_for_calls(job):
    job.python(f"""{PRELUDE}
        def grow():
            return [[] for _ in range(3_000_000)]
        launch()
        heap = grow()
        launch()
        time.sleep(0.2)
    """)
    collections = collections_of(job)
    assert inside(collections, "grow")
    assert {collection["op"] for collection in collections} == {"gc"}


def test_a_collection_has_the_stack_of_the_thread_that_runs_it(job):
    job.python(f"""{PRELUDE}{HEAP}
        def tidy():
            gc.collect()
        in_thread(tidy).join()
        time.sleep(0.2)
    """)
    assert inside(collections_of(job), "tidy")
    assert not inside(samples_of(job), "tidy")


@pytest.mark.parametrize("value", ["0", "off"])
def test_the_setting_turns_it_all_off(job, value):
    job.python(
        f"""{PRELUDE}{HEAP}
        gc.collect()
        time.sleep(0.1)
        for task in os.listdir("/proc/self/task"):
            print(open(f"/proc/self/task/{{task}}/comm").read())
    """,
        KERNALIN_STACK_SAMPLES=value,
    )
    assert (job.stderr, samples_of(job), collections_of(job)) == ("", [], [])
    assert "kernalin-ring" in job.stdout
    assert "kernalin-stalls" not in job.stdout
    said = kernalin("doctor", "--python", "none", KERNALIN_STACK_SAMPLES=value).stdout
    assert "KERNALIN_STACK_SAMPLES is off" in said


@pytest.mark.parametrize(
    "steps",
    [
        "forbid({READV: KILL}); launch()",
        "forbid({READV: REFUSE}); launch()",
        "launch(); time.sleep(0.1); forbid({READV: REFUSE})",
        "forbid({READV: KILL}); launch(); time.sleep(0.1); close_memory_file()",
    ],
)
def test_stacks_are_sampled_under_a_seccomp_filter(job, steps):
    job.python(f"""{PRELUDE}{SECCOMP}
        def close_memory_file():
            os.chdir("/proc/self/fd")
            links = {{fd: os.path.realpath(fd) for fd in os.listdir()}}
            (fd,) = (int(fd) for fd, link in links.items() if link.endswith("/mem"))
            os.dup2(os.open(__file__, os.O_RDONLY), fd)
        def wait():
            time.sleep(0.3)
        {steps}
        wait()
    """)
    assert inside(samples_of(job), "wait")


def test_where_memory_cannot_be_copied_samples_have_no_stacks(job):
    job.python(f"""{PRELUDE}{SECCOMP}
        forbid({{READV: KILL, PREAD: REFUSE}})
        launch()
        spin(0.3)
    """)
    samples = samples_of(job)
    assert total(samples, "cpu_ns") > 100 * MS
    assert not any(map(places, samples))
    assert "allows neither process_vm_readv" in " ".join(job.process()["notes"])


def test_restless_threads_show_no_frame_that_never_ran(job):
    preload = BUILD / "hosts/libstack_stress.so"
    process = job.start(PYTHON, HOSTS / "restless.py", str(STRESS_SAMPLES), preload=preload)
    output, errors = process.communicate(timeout=TIMEOUT + STRESS_SAMPLES / 1000)
    assert process.returncode == 0, errors
    result = json.loads(output)
    assert (result["false_lines"], result["false_calls"]) == ([], [])
    assert result["samples"] == STRESS_SAMPLES
    assert result["calls_found"] > 0

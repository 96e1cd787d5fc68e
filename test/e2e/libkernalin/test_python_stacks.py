"""Python call sites, taken without the GIL. `make test-versions` runs this file on many Pythons."""

import json
from pathlib import Path

import pytest
from support import BUILD, ROOT, kernalin


def frames(event):
    return [
        [f["file"], f["line"], f["function"]]
        for f in event["stack"]
        if not f["file"].endswith("/cu.py")
    ]


def test_stacks_equal_pythons_own(job):
    job.python("""
        import asyncio, cu, json, sys, threading
        kernel, seen = cu.kernel(), []
        def own(frame):
            place = [frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name]
            return [place, *own(frame.f_back)] if frame.f_back else [place]
        def here():
            cu.launch(kernel); seen.append(own(sys._getframe()))
        def recurse(depth):
            return recurse(depth - 1) if depth else here()
        def generator():
            yield here()
        async def coroutine():
            await asyncio.sleep(0)
            here()
        class Größe:
            def __init__(self):
                sorted([1], key=lambda _: here())
            def 计算(self):
                [here() for _ in range(2)]
        for _ in range(40):  # often enough for the interpreter to specialize the calls
            here()
            recurse(60)
            list(generator())
            Größe().计算()
        asyncio.run(coroutine())
        thread = threading.Thread(target=here)
        thread.start()
        thread.join()
        print(json.dumps(seen))
    """)
    assert job.stderr == ""
    assert [frames(e) for e in job.events("launch", "--stacks")] == json.loads(job.stdout)


def test_generated_code_at_reused_addresses(job):
    job.python("""
        import cu
        kernel = cu.kernel()
        for index in range(300):
            exec(compile("\\n" * (index % 7) + "cu.launch(kernel)", f"/made/{index:03}.py", "exec"))
    """)
    places = [frames(event)[0][:2] for event in job.events("launch", "--stacks")]
    assert places == [[f"/made/{index:03}.py", index % 7 + 1] for index in range(300)]


@pytest.mark.parametrize("depth", [0, 30, 200])
def test_stacks_that_differ_only_in_an_outer_line(job, depth):
    job.python(f"""
        import cu
        launch = cu.launcher(cu.kernel())
        def down(depth):
            return down(depth - 1) if depth else launch()
        for _ in range(20):
            down({depth})  # first
            down({depth})  # second
    """)
    lines = [event["stack"][-1]["line"] for event in job.events("launch", "--stacks")]
    assert lines == 20 * [job.line("# first"), job.line("# second")]


def test_the_site_is_the_users_line_and_not_a_librarys(job):
    package = job.folder / "venv/lib/python3.11/site-packages/helper"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(
        "import cu\ndef work():\n    cu.driver.cuCtxSynchronize()\n"
    )
    job.python(f"""
        import sys
        sys.path.append("{package.parent}")
        import helper
        helper.work()  # mine
    """)
    site = job.events("sync")[0]["site"]
    assert (site["file"], site["line"]) == (str(job.source), job.line("# mine"))
    assert (site["inside"]["line"], site["inside"]["function"]) == (3, "work")


def test_any_bytes_in_a_file_name_stay_text(job):
    job.python(r"""
        import cu
        exec(compile("cu.driver.cuCtxSynchronize()", '/a "é😀\udcff\x1b[2J.py', "exec"))
    """)
    assert job.events("sync")[0]["site"]["file"] == '/a "é😀\\xff\x1b[2J.py'
    assert "\x1b" not in kernalin("dump", "--stacks", job.traces).stdout


def test_each_thread_has_its_own_lines_in_shared_code(job):
    """With no GIL, each thread runs its own copy of the bytecode."""
    job.python("""
        import cu, threading
        kernel, together = cu.kernel(), threading.Barrier(6)
        def work(blocks):
            together.wait()
            for _ in range(200):
                if blocks % 2:
                    cu.launch(kernel, blocks)  # odd
                else:
                    cu.launch(kernel, blocks)  # even
            together.wait()
        for blocks in range(1, 7):
            threading.Thread(target=work, args=(blocks,)).start()
    """)
    lines = {(e["grid"][0], frames(e)[0][1]) for e in job.events("launch", "--stacks")}
    assert lines == {(n, job.line("# odd" if n % 2 else "# even")) for n in range(1, 7)}


def test_the_layout_agrees_with_pythons_headers(job):
    """Its free-threaded layout too, which the same headers give."""
    job.python("import sys, sysconfig; print(sys.version_info[1], sysconfig.get_path('include'))")
    minor, include = job.stdout.strip().split(maxsplit=1)
    if not (Path(include) / "Python.h").exists() or int(minor) < 13:
        pytest.skip("needs the headers of Python 3.13 or later")
    for build in ([], ["-DPy_GIL_DISABLED=1"]):
        folders = (f"-I{ROOT}", f"-I{include}", f"-I{include}/internal/mimalloc")
        job.run("cc", *folders, *build, ROOT / "test/abi/python.c", preload=None)
        job.run("./a.out", preload=None)


def test_calls_while_python_shuts_down(job):
    job.python("""
        import cu, threading
        kernel = cu.kernel()
        class Late:
            def __del__(self, sync=cu.driver.cuCtxSynchronize):
                sync()
        def forever():
            while True:
                cu.launch(kernel)
        late = Late()
        cu.launch(kernel)
        threading.Thread(target=forever, daemon=True).start()
    """)
    assert job.process()["ended"] == "exit"


@pytest.mark.parametrize("before", ["pass", "gc.freeze()", "gc.disable()"])
def test_a_free_by_the_collector_is_marked(job, before):
    job.python(f"""
        import gc
        {before}
        import cu
        class Buffer:
            def __init__(self):
                self.address = cu.alloc(4096)
            def __del__(self):
                cu.cuMemFree_v2(self.address)
        Buffer()
        looped = Buffer()
        looped.me = looped
        del looped
        gc.collect()
        Buffer()
    """)
    assert ["collected" in e for e in job.events("driver_free")] == [False, True, False]


def test_deep_recursion_keeps_the_innermost_frames(job):
    job.python("""
        import cu, sys, threading
        def recurse(depth):
            return recurse(depth - 1) if depth else cu.launcher(cu.kernel())()
        sys.setrecursionlimit(30_000)
        threading.stack_size(256 << 20)
        threading.Thread(target=recurse, args=(20_000,)).start()
    """)
    (launch,) = job.events("launch", "--stacks")
    assert [frame["function"] for frame in launch["stack"]] == ["recurse"] * 256


def test_generated_code_without_end_is_bounded(job):
    """Free-threaded Python itself keeps every file name."""
    source = """
        import cu, resource
        launch = cu.launcher(cu.kernel())
        code = compile("launch()", "", "exec")
        for index in range(1_000_000):
            exec(code.replace(co_filename=f"/made/{index:07}.py"))
            if index in (400_000, 999_999):
                print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """

    def growth_kib(**options):
        earlier, later = map(int, job.python(source, **options).stdout.split())
        return later - earlier

    pythons_own = growth_kib(preload=None)
    recorded = growth_kib()
    process = job.process()
    assert recorded - pythons_own < 10_000  # staging may be touched later
    assert process["counts"]["launches"] + process["lost_events"] >= 1_000_000
    assert "their lines are unknown" in " ".join(process["notes"])


def test_an_unknown_python_gets_native_stacks_and_one_line(job):
    (job.folder / "python.c").write_text("""
        const char *Py_GetVersion(void) { return "3.99.0 (experimental)"; }
        int cuCtxSynchronize(void);
        int main(void) { return cuCtxSynchronize(); }
    """)
    job.run("cc", "-g", "-rdynamic", "python.c", BUILD / "standin/libcuda.so.1", preload=None)
    (line,) = job.run("./a.out").stderr.splitlines()
    assert "Python 3.99.0" in line
    assert job.events("sync")[0]["site"]["function"] == "main"

"""Python call sites, taken without the GIL. `make test-versions` runs this file on many Pythons."""

import json

import pytest
from support import kernalin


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

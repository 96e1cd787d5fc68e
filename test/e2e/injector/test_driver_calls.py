"""The driver hooks, on the stand-in driver."""

import pytest
from support import BUILD, HOSTS, LIBRARY, MIB, WRAP, line_with

OUR_OWN = ("sample", "cost", "stack_sample")
ROUTES = BUILD / "hosts/routes"


@pytest.mark.parametrize("form", ["legacy", "per_thread"])
@pytest.mark.parametrize("route", ["linked", "dlsym", "proc", "proc_v2"])
def test_every_route_in_both_forms(job, route, form):
    job.run(ROUTES, route, form)
    allocation, launch, refused = (e for e in job.events() if e["kind"] not in OUR_OWN)
    assert (allocation["bytes"], allocation["device"]) == (4097, 0)
    assert allocation["site"]["line"] == line_with(HOSTS / "routes.c", "/* allocation */")
    assert launch["site"]["line"] == line_with(HOSTS / "routes.c", "/* launch */")
    assert (launch["kernel"], launch["grid"], launch["block"]) == ("scale", [2, 3, 4], [5, 6, 7])
    attributes = ("registers", "local_bytes", "static_shared_bytes", "dynamic_shared_bytes")
    assert [launch[name] for name in attributes] == [40, 8, 512, 8]
    assert launch["stream"] == (2 if form == "per_thread" else 0)
    assert launch["thread"] == launch["pid"]
    assert refused["result"] == 1
    assert (job.process()["counts"]["launches"], job.process()["counts"]["failed_calls"]) == (1, 1)


@pytest.mark.parametrize("route", ["linked", "dlsym"])
@pytest.mark.parametrize("order", [1, -1])
def test_beside_another_interposer(job, route, order):
    preload = [str(LIBRARY), str(BUILD / "hosts/libinterposer.so")][::order]
    job.run(ROUTES, route, "legacy", preload=":".join(preload))
    assert job.stdout == "interposer saw 1\n"
    counts = job.process()["counts"]
    assert (counts["driver_allocs"], counts["launches"]) == (1, 1)


def test_a_captured_launch_is_not_an_execution(job):
    job.python("""
        import cu, ctypes
        kernel, graph = cu.kernel(), ctypes.c_uint64()
        cu.cuStreamBeginCapture_v2(0x100, 0)
        cu.launch(kernel, 1, stream=0x100)
        cu.cuStreamWaitEvent(0x200, 0x9, 0)
        cu.launch(kernel, 2, stream=0x200)
        cu.launch(kernel, 3, stream=0x300)
        cu.made_by("cuMemAllocAsync", 64, 0x100)
        cu.cuStreamEndCapture(0x100, ctypes.byref(graph))
        cu.launch(kernel, 4, stream=0x100)
        executable = cu.made_by("cuGraphInstantiateWithFlags", graph.value, 0)
        for _ in range(5):
            cu.cuGraphLaunch(executable, 0x100)
    """)
    assert [e["grid"][0] for e in job.events("launch") if "captured" in e] == [1, 2]
    counts = job.process()["counts"]
    wanted = ("launches", "captured_launches", "graph_launches", "driver_allocs")
    assert [counts[name] for name in wanted] == [2, 2, 5, 0]


def test_a_recapture_is_a_capture(job):
    job.python("""
        import cu, ctypes
        cu.use_device()
        kernel, graph = cu.kernel(), ctypes.c_uint64()
        cu.cuStreamBeginRecaptureToGraph(0x100, 0, 0x77, 0, 0)
        for blocks in range(1, 100):
            cu.launch(kernel, blocks, stream=0x100)
        assert cu.cuStreamEndCapture(0x100, ctypes.byref(graph)) == 0
        cu.launch(kernel, stream=0x100)
    """, STANDIN_EVENTS=1)  # fmt: skip
    counts = job.process()["counts"]
    assert (counts["captured_launches"], counts["launches"]) == (99, 1)


@pytest.mark.parametrize("wraps", [False, True])
@pytest.mark.parametrize(("is_last", "peak_mib"), [(True, 256), (False, 12 * 256)])
def test_only_the_last_release_frees_a_contexts_memory(job, is_last, peak_mib, wraps):
    job.python(WRAP + f"""
    import cu
    if not {is_last}:
        cu.use_device()
    for _ in range(12):
        cu.use_device()
        cu.alloc(256 << 20)
        cu.cuDevicePrimaryCtxRelease_v2(0)
    if {wraps}:
        wrap(2)
    """, KERNALIN_RING_SIZE="4M")  # fmt: skip
    process = job.process()
    assert process["wrapped"] == wraps
    assert process["whole_run"]["peak_requested_bytes"] == peak_mib * MIB


def test_the_other_kinds_of_launch(job):
    job.python("""
        import cu, struct
        function, kernel = cu.kernel("function"), cu.made_by("cuLibraryGetKernel", 0, b"kernel")
        cu.cuLaunchKernelEx(struct.pack("7I4xQ", 9, 1, 1, 64, 1, 1, 0, 0x100), kernel, 0, 0)
        cu.cuLaunchCooperativeKernel_ptsz(function, 8, 1, 1, 64, 1, 1, 0, 0, 0)
        cu.cuLaunchGridAsync(function, 7, 1, 0x100)
        cu.cuLaunchCooperativeKernelMultiDevice(struct.pack("Q7I4xQQ", function, 6, 1, 1, 64, 1, 1, 0, 0x100, 0) * 2, 2, 0)
        assert cu.cuLaunchKernelEx(0, kernel, 0, 0) == 1
        assert cu.launch(0x10) == 400  # a wild handle, which must not be asked about
    """)  # noqa: E501
    assert [
        (e["op"], e["kernel"], e["grid"][0], e["stream"]) for e in job.events("launch")[:5]
    ] == [
        ("extended", "kernel", 9, 0x100),
        ("cooperative", "function", 8, 2),
        ("legacy", "function", 7, 0x100),
        *[("multi_device", "function", 6, 0x100)] * 2,
    ]
    assert job.process()["counts"]["failed_calls"] == 2


@pytest.mark.parametrize("driver", ["", "old"])
def test_a_reused_handle_gets_its_new_name(job, driver):
    """The old driver cannot name a handle, nor say whether a stream is capturing."""
    source = """
        import cu
        for name in ("first", "second", "x" * 9000):
            cu.launch(cu.kernel(name))
            cu.cuModuleUnload(0)
        cu.cuStreamBeginCapture_v2(0x100, 0)
        cu.launch(cu.kernel("third"), stream=0x100)
    """
    job.python(source, LD_LIBRARY_PATH=BUILD / "standin" / driver)
    launches = job.events("launch", "--stacks")
    assert [e["signature"] for e in launches] == ["first", "second", "x" * 9000, "third"]
    assert "captured" in launches[-1]


def test_copies_memsets_and_synchronizations(job):
    job.python("""
        import cu, struct
        def place(memory_type):
            return struct.pack("16xI4x3Q8x", memory_type, 0xA000, 0xD000, 0)
        cu.cuMemcpyHtoD_v2(0xD000, 0xA000, 101)
        cu.cuMemcpyDtoHAsync_v2_ptsz(0xA000, 0xD000, 102, 0)
        cu.cuMemcpyPeerAsync(0xD000, 1, 0xE000, 2, 103, 0x100)
        cu.cuMemcpy2DAsync_v2(place(2) + place(1) + struct.pack("2Q", 52, 2), 0x100)
        cu.cuMemcpyBatchAsync_v2(0, 0, struct.pack("2Q", 100, 5), 2, 0, 0, 0, 0x100)
        cu.cuMemsetD32Async(0xD000, 0, 27, 0x100)
        cu.cuMemsetD2D16_v2(0xD000, 512, 0, 11, 5)
        cu.cuCtxSynchronize()
        cu.cuStreamSynchronize_ptsz(0)
        cu.cuEventSynchronize(0x77)
    """)
    assert [(e["op"], e["bytes"], e["stream"], "async" in e) for e in job.events("copy")] == [
        ("to_device", 101, 0, False),
        ("to_host", 102, 2, True),
        ("peer", 103, 0x100, True),
        ("to_host", 104, 0x100, True),
        ("batch", 105, 0x100, True),
    ]
    assert [(e["address"], e["source"]) for e in job.events("copy")[2:4]] == [
        (0xD000, 0xE000),
        (0xA000, 0xD000),
    ]
    assert [e["bytes"] for e in job.events("memset")] == [108, 110]
    assert [(e["op"], e["stream"], e["handle"]) for e in job.events("sync")] == [
        ("context", 0, 0),
        ("stream", 2, 0),
        ("event", 0, 0x77),
    ]


def test_the_newest_copies_and_the_other_waits_of_a_stream(job):
    job.python("""
        import cu, struct
        sizes = struct.pack("2Q", 100, 5)
        cu.cuMemcpyWithAttributesAsync(0xD000, 0xE000, 101, 0, 0x100)
        cu.cuMemPrefetchBatchAsync(0, sizes, 2, 0, 0, 0, 0, 0x200)
        cu.cuMemDiscardAndPrefetchBatchAsync_ptsz(0, sizes, 1, 0, 0, 0, 0, 0)
        cu.cuFabricCpyBatchAsync(1, 0, 0, 0x300)
        cu.cuStreamWaitValue32_v2(0x100, 0xD000, 1, 0)
        cu.cuLaunchHostFunc(0x200, 0x77, 0)
    """)
    assert [(e["bytes"], e["stream"]) for e in job.events("copy")] == [
        (101, 0x100),
        (105, 0x200),
        (100, 2),
        (0, 0x300),
    ]
    assert [(e["op"], e["stream"], e["handle"]) for e in job.events("sync")] == [
        ("stream_wait", 0x100, 0xD000),
        ("stream_wait", 0x200, 0x77),
    ]
    assert job.process()["counts"]["syncs"] == 0


@pytest.mark.parametrize("is_green", [False, True])
def test_a_grid_is_not_judged_in_a_job_with_a_green_context(job, is_green):
    job.python(f"""
        import cu
        if {is_green}:
            cu.made_by("cuGreenCtxCreate", 0, 0, 1)
        cu.launch(cu.kernel())
    """)
    reasons = {check["rule"]: check["reason"] or "" for check in job.report()["checks"]}
    for rule in ("low-occupancy", "gpu-underused"):
        assert ("green contexts" in reasons[rule]) == is_green


def test_each_kind_of_memory_lasts_as_long_as_it_should(job):
    job.python("""
        import cu, ctypes, struct
        MIB = 1 << 20
        class Handle(ctypes.Structure):
            _fields_ = [("words", ctypes.c_uint64 * 8)]
        cu.use_device()
        handle, plain = Handle(), cu.alloc(1 * MIB)
        cu.cuIpcGetMemHandle(ctypes.byref(handle), plain)
        cu.cuIpcCloseMemHandle(cu.made_by("cuIpcOpenMemHandle_v2", handle, 1))
        cu.made_by("cuMemAllocManaged", 2 * MIB, 1)
        cu.made_by("cuMemAllocPitch_v2", ctypes.byref(ctypes.c_uint64()), 1000, 4096, 4)
        cu.cuMemFreeHost(cu.made_by("cuMemHostAlloc", 64 * MIB, 0))
        physical = cu.made_by("cuMemCreate", 8 * MIB, struct.pack("4I", 1, 0, 1, 0), 0)
        cu.cuMemMap(0x7000000, 8 * MIB, 0, physical, 0)
        cu.cuMemRelease(physical)  # it lives on while it is mapped
        cu.cuMemFree_v2(cu.alloc(16 * MIB))  # the peak: 1 + 2 + 4 + 8 + 16
        cu.cuMemUnmap(0x7000000, 8 * MIB)
        cu.cuMemFree_v2(cu.alloc(24 * MIB))
        cu.cuDevicePrimaryCtxReset_v2(0)
        cu.alloc(31 * MIB)
        assert cu.alloc(1 << 50) is None
    """)
    process = job.process()
    assert process["devices"][0]["peak_driver_bytes"] == 31 * MIB
    assert process["counts"]["driver_allocs"] == 8
    assert process["counts"]["failed_calls"] == 1
    last = job.events("driver_alloc", "--stacks")[-1]
    assert (last["result"], last["address"]) == (2, 0)
    assert any("ctypes" in frame["file"] for frame in last["native_stack"])


def test_an_unknown_signature_is_left_alone_and_counted(job):
    job.python("""
        import cu, ctypes
        function = ctypes.c_void_p()
        cu.cuGetProcAddress(b"cuMemAlloc", ctypes.byref(function), 99000, 0)
        assert ctypes.CFUNCTYPE(ctypes.c_int)(function.value)() == 77
        cu.cuGetProcAddress(b"cuCtxSynchronize", ctypes.byref(function), 99000, 0)
        assert ctypes.CFUNCTYPE(ctypes.c_int)(function.value)() == 0
    """)
    process = job.process()
    assert process["losses"]["unknown_entry_points"] == 1
    assert [e["kind"] for e in job.events() if e["kind"] not in OUR_OWN] == ["sync"]


def test_a_driver_with_almost_no_entry_points(job):
    (job.folder / "tiny.c").write_text("int cuLaunchKernel(void) { return 0; }")
    job.run("cc", "-shared", "-fPIC", "-o", "libcuda.so.1", "tiny.c", preload=None)
    source = """
        import cu
        assert not hasattr(cu.driver, "cuMemAlloc_v2")
        assert cu.launch(0x10) == 0
    """
    job.python(source, LD_LIBRARY_PATH=job.folder)
    assert [e["kernel"] for e in job.events("launch")] == [None]
    assert job.report()["processes"][0]["devices"][0]["name"] is None


@pytest.mark.parametrize("gpm", [1, 0])
def test_counter_samples(job, gpm):
    process = job.start(
        *job.script("import cu; cu.use_device(1); cu.alloc(5 << 20); input()"), STANDIN_GPM=gpm
    )
    sample = job.wait_for(
        lambda: job.files and [e for e in job.events("sample") if e["device"]][2:]
    )[0]
    process.kill()
    assert (sample["device"], sample["used_bytes"], sample["process_bytes"]) == (
        1,
        5 * MIB,
        5 * MIB,
    )
    assert (sample["sm_mhz"], sample["milliwatts"], sample["throttle_reasons"]) == (1500, 123000, 4)
    activity = [sample[f"{unit}_activity"] for unit in ("sm", "tensor", "dram")]
    assert activity == ([0.02, 0.05, 0.1] if gpm else [None] * 3)


def test_nvml_can_be_left_out(job):
    job.python("import cu, time; cu.use_device(); time.sleep(0.3)", KERNALIN_NVML="off")
    assert job.events("sample") == []
    assert "KERNALIN_NVML" in job.process()["notes"][0]

"""What the library is made of, and how it behaves as a guest."""

import re
import resource
import stat
import subprocess

import pytest
from support import BUILD, DECODER, DEPS, IS_ARM, LIBRARY, LOADER, ROOT, kernalin

HEADERS = DEPS / "headers/cuda13"
NEWEST_HEADERS = DEPS / "headers/cuda13.5"
ONE_LAUNCH = (BUILD / "hosts/routes", "linked", "legacy")


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True, cwd=ROOT).stdout


def hook_rows():
    table = output_of(
        "cc", "-E", "-P", "-DKL_ROW(...)=__VA_ARGS__;", "-x", "c", "injector/cuda/hooks.def"
    )
    return [[cell.strip(" ()\n") for cell in row.split(",")] for row in table.split(";")[:-1]]


def test_it_needs_only_glibc():
    needed = set(re.findall(r"NEEDED\s+(\S+)", output_of("objdump", "-p", LIBRARY)))
    assert "libc.so.6" in needed
    assert needed <= {"libc.so.6", LOADER, "libdl.so.2", "libpthread.so.0"}


def test_it_exports_only_its_hooks():
    exported = {
        line.split()[-1] for line in output_of("nm", "-D", "--defined-only", LIBRARY).splitlines()
    }
    others = exported - {row[0] for row in hook_rows()}
    assert len(exported - others) == len(hook_rows())
    families = ("_ZN2at", "_ZNK2at", "_ZN3c10", "_ZN4c10d", "_ZN5torch", "cupti", "nccl")
    assert {name for name in others if not name.startswith(families)} == {
        "dlsym",
        "getenv",
        "setenv",
        "cudnnBackendCreateDescriptor",
        "cudnnBackendFinalize",
        "_Z11libshm_initPKc",
        "InitializeInjectionNvtx2",
        "_exit",
        "_Exit",
        "abort",
        "raise",
        "kill",
        "sigaction",
        "signal",
        "__sysv_signal",
        "sigprocmask",
        "pthread_sigmask",
        "pthread_create",
        "__asan_default_options",
        "daemon",
        "fexecve",
        *(f"exec{form}" for form in ("l", "le", "lp", "v", "ve", "vp", "vpe")),
    }


def test_our_declarations_agree_with_nvidias_headers():
    output_of("cc", "-fsyntax-only", "-I.", f"-I{HEADERS}", "test/abi/check.c")
    for release in (HEADERS, DEPS / "headers/cuda12"):
        output_of("cc", "-fsyntax-only", "-I.", f"-I{release}", "test/abi/cupti.c")
        includes = ("-I.", f"-I{release}", "-Itest/abi/for_c")
        output_of("cc", "-fsyntax-only", *includes, "test/abi/profiler.c")


def test_each_row_of_the_hook_table_agrees_with_nvidias_prototype():
    text = (NEWEST_HEADERS / "cudaTypedefs.h").read_text()
    prototypes = dict(re.findall(r"\*PFN_(\w+_v\d+)(?:_pt\w\w)?\)\s*\((.*)\);", text))
    checked = 0
    for symbol, _, api, since, words, wrapper, _, stream, size, _ in hook_rows():
        if (prototype := prototypes.get(f"{api}_v{since}")) is None:
            continue  # a form that CUDA 13 no longer declares
        parameters = [] if prototype == "void" else prototype.split(",")
        by_value = any(re.search(r"CUipc\w+Handle\w* handle", p) for p in parameters)
        assert int(words) == (14 if by_value and not IS_ARM else len(parameters)), symbol
        streams = [index for index, p in enumerate(parameters) if "CUstream " in p]
        assert [int(stream)] == (streams or [-1]), symbol
        if int(size) >= 0 and wrapper != "launch_legacy":
            assert re.search(
                r"size_t \*?(N|Width\w*|ByteCount|bytesize|sizes?|count)$", parameters[int(size)]
            ), symbol
        checked += 1
    assert checked >= len(hook_rows()) - 6


def test_the_gpu_tests_fault_injector_knows_the_size_of_a_route(tmp_path):
    injector = (ROOT / "test/gpu/jobs/inject_fault.cu").read_text()
    copy = re.search(r"struct route \{.*?\};", injector, re.DOTALL)[0]
    check = '_Static_assert(sizeof(struct route) == sizeof(struct kl_route), "");'
    (tmp_path / "check.c").write_text(f'#include "injector/cuda/routes.h"\n{copy}\n{check}\n')
    output_of("gcc", "-fsyntax-only", "-D_GNU_SOURCE", "-I.", tmp_path / "check.c")


def test_every_call_that_begins_a_capture_is_hooked():
    text = (NEWEST_HEADERS / "cudaTypedefs.h").read_text()
    declared = set(re.findall(r"PFN_(cuStreamBegin\w+)_v\d", text))
    hooked = {row[2] for row in hook_rows() if row[5] == "begin_capture"}
    assert declared - hooked == {"cuStreamBeginCaptureToCig"}  # into a Direct3D command list


# Those that only ask, set an attribute, or describe a graph's node.
PASSIVE = (
    r"cuGraph(?!Launch)|cuOccupancy|cuTex|cuSurf|cuTensorMap"
    r"|.*(Get(?!MappedBuffer)|Set(?!D)|TotalMem|Flags$)"
)
UNRECORDED = {
    "they reserve, advise on or discard addresses, and take no memory": (
        "cuMemAddressReserve cuMemAddressFree cuMemAdvise cuMemDiscardBatchAsync "
        "cuStreamAttachMemAsync"
    ),
    "a pool's memory is read from NVML": (
        "cuMemPoolCreate cuMemPoolDestroy cuMemPoolTrimTo cuDeviceGraphMemTrim"
    ),
    "they give another name to memory that is recorded where it is made": (
        "cuMemPoolExportPointer cuMemPoolExportToShareableHandle cuMemMapArrayAsync "
        "cuMemPoolImportFromShareableHandle cuMemRetainAllocationHandle cuImportExternalMemory "
        "cuDestroyExternalMemory cuMulticastBindMem cuLogicalEndpointBindMem"
    ),
    "it only has the word in its name": "cuLogsDumpToMemory",
}


def test_every_launch_copy_memory_and_wait_call_has_a_row():
    text = (NEWEST_HEADERS / "cudaTypedefs.h").read_text()
    # CUDA 7.0 gave the older calls their per-thread forms, with the same signatures.
    found = re.findall(r"\*PFN_(cu\w+)_v(?!7000_pt)(\d+)", text)
    declared = {(api, int(since)) for api, since in found}
    hooked = {(row[2], int(row[3])) for row in hook_rows()}
    oldest = dict(sorted(hooked, reverse=True))
    wanted = r"Launch|[Cc]py|Mem|Alloc|Free|Array(3D)?(Create|Destroy)|Wait|Synchronize|AddCallback"
    missing = {
        api
        for api, since in declared - hooked
        if re.search(wanted, api) and not re.match(PASSIVE, api)
        # Before CUDA 3.2, addresses had 32 bits.
        if since > oldest.get(api, 0) or since > 4000
    }
    assert missing == {api for names in UNRECORDED.values() for api in names.split()}


def test_a_process_without_cuda_gets_no_file_no_thread_and_no_output(job):
    source = """
        import ctypes, os
        everything = ctypes.CDLL(None)
        print(len(os.listdir("/proc/self/task")), hasattr(everything, "cuLaunchKernel"))
    """
    job.python(source, KERNALIN_RING_SIZE="nonsense")
    assert (job.stdout, job.stderr, job.traces.exists()) == ("1 False\n", "", False)


def test_rtld_next_still_means_after_the_caller(job):
    find_next = '#include <dlfcn.h>\nint rank(void) { int (*next)(void) = dlsym(RTLD_NEXT, "rank"); return next ? 1 + next() : 1; }'  # noqa: E501
    (job.folder / "rank.c").write_text(find_next)
    (job.folder / "main.c").write_text("int rank(void); int main(void) { return rank(); }")
    for name in ("a", "b"):
        job.run(
            "cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", f"lib{name}.so", "rank.c", preload=None
        )
    job.run("cc", "main.c", "-Wl,--no-as-needed", "./liba.so", "./libb.so", "-ldl", preload=None)
    job.run("./a.out", status=2)


def test_a_short_run_leaves_a_small_private_file(job):
    (file,) = job.run(*ONE_LAUNCH).files
    assert job.stderr == ""
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert file.stat().st_size < 16384


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_each_worker_that_uses_cuda_has_its_own_file(job, method):
    job.python(f"""
        import cu, multiprocessing
        def work(count):
            for _ in range(count):
                cu.launch(cu.kernel(f"kernel {{count}}"))
        if __name__ == "__main__":
            work(1)
            for count in (0, 2, 3):
                worker = multiprocessing.get_context("{method}").Process(target=work, args=(count,))
                worker.start()
                worker.join()
            work(1)
    """)
    kernels = {}
    for event in job.events("launch"):
        kernels.setdefault(event["pid"], []).append(event["kernel"])
    assert list(kernels.values()) == [["kernel 1"] * 2, ["kernel 2"] * 2, ["kernel 3"] * 3]
    assert [(p["ended"], p["exit_status"]) for p in job.report()["processes"]] == [("exit", 0)] * 3
    assert "3 processes" in kernalin("report", cwd=job.folder).stdout


def test_a_host_that_reuses_our_descriptor_keeps_its_data(job):
    job.python("""
        import cu, os
        kernel = cu.kernel()
        cu.launch(kernel)
        ours = [int(fd) for fd in os.listdir("/proc/self/fd") if os.path.realpath(f"/proc/self/fd/{fd}").endswith(".kernalin")]
        os.dup2(os.open("mine", os.O_RDWR | os.O_CREAT), *ours)
        os.chdir("/")
        cu.launch(kernel)
    """)  # noqa: E501
    assert (job.folder / "mine").read_bytes() == b""
    assert job.process()["counts"]["launches"] == 2


@pytest.mark.parametrize(
    ("name", "value", "records"),
    [
        ("KERNALIN_RING_SIZE", "lots", True),
        ("KERNALIN_RING_SIZE", "1k", True),
        ("KERNALIN_MODE", "warp", True),
        ("KERNALIN_STAGING", "x\ny", True),
        ("KERNALIN_DIR", "/proc/nowhere", False),
    ],
)
def test_a_wrong_setting_costs_one_line(job, name, value, records):
    job.run(*ONE_LAUNCH, **{name: value})
    assert job.stderr.count("\n") == 1
    assert name in job.stderr
    assert bool(job.files) == records


@pytest.mark.parametrize("typed", [str.upper, " {} ".format, '"{}"'.format, "{}\r".format])
def test_settings_are_read_as_env_files_give_them(job, typed):
    settings = {
        "KERNALIN_DISABLE": "false",
        "KERNALIN_MODE": "flight",
        "KERNALIN_BUDGET": "50%",
        "KERNALIN_RING_SIZE": "8m",
        "KERNALIN_DIR_SIZE": "",
        "KERNALIN_PROGRESS_MARKS": "off",
        "KERNALIN_NVTX": "off",
    }
    source = """
        import cu
        cu.use_device()
        cu.launch(cu.kernel())
        print(cu.standin_write_count(), cu.ctypes.CDLL(None).getenv(b"NVTX_INJECTION64_PATH"))
    """
    variables = {name: typed(value) for name, value in settings.items()}
    job.python(source, **variables)
    assert (job.stdout, job.stderr) == ("0 0\n", "")
    assert job.process()["tracing"]["budget_share"] == 0.5
    job.run(DECODER, "doctor", preload=None, status=None, **variables)
    assert "flight mode, at most 8.00 MiB per process" in job.stdout


def test_a_file_size_limit_does_not_kill_the_host(job):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    job.run(*ONE_LAUNCH, popen={"preexec_fn": limit})
    assert "ulimit" in job.stderr

"""NCCL's calls, on a stand-in NCCL that is loaded as vLLM loads the real one."""

import shutil
import subprocess

from support import BUILD

NCCL = {"LD_LIBRARY_PATH": f"{BUILD}/standin:{BUILD}/standin/nccl"}
PRELUDE = """
    import cu, ctypes, sys
    from ctypes import byref, c_size_t, c_void_p
    class Id(ctypes.Structure):
        _fields_ = [("bytes", ctypes.c_char * 128)]
    cu.use_device()
    nccl, world, group = ctypes.CDLL("libnccl.so.2"), c_void_p(), c_void_p()
    rank = int(sys.argv[1])
    nccl.ncclCommInitRank(byref(world), 2, Id(b"job"), rank)
    def all_reduce(communicator, count, kind=7, stream=0):
        place = (communicator, c_void_p(stream))
        return nccl.ncclAllReduce(None, None, c_size_t(count), kind, 0, *place)
"""


def calls_of(job, *fields):
    return [tuple(event[name] for name in fields) for event in job.events("nccl")]


def test_each_call_has_its_kind_size_number_and_line(job):
    source = """
    all_reduce(world, 5)
    nccl.ncclBcast(None, c_size_t(6), 9, 1, world, None)  # broadcasts
    assert all_reduce(world, 7, kind=99) == 4
    cu.cuStreamBeginCapture_v2(0x100, 0)
    all_reduce(world, 8, stream=0x100)
    cu.cuStreamEndCapture(0x100, byref(c_void_p()))
    all_reduce(world, 9)
    nccl.ncclCommAbort(world)
    """
    job.python(PRELUDE + source, "1", **NCCL)
    assert calls_of(job, "op", "number", "count", "result") == [
        ("all_reduce", 1, 5, 0),
        ("broadcast", 2, 6, 0),
        ("all_reduce", 3, 7, 0),
        ("all_reduce", 3, 7, 4),
        ("all_reduce", None, 8, 0),
        ("all_reduce", 3, 9, 0),
        ("abort", None, 0, 0),
    ]
    broadcast = job.events("nccl")[1]
    assert [broadcast[name] for name in ("data_type", "peer", "rank", "size")] == [9, 1, 1, 2]
    assert broadcast["site"]["line"] == job.line("# broadcasts")


def test_a_communicator_has_one_id_on_all_its_ranks(job):
    source = """
    all_reduce(world, 1)
    for color in (0, rank):
        nccl.ncclCommSplit(world, color, rank, byref(group), None)
        all_reduce(group, 1)
    """
    for rank in "01":
        job.python(PRELUDE + source, rank, **NCCL)
    calls = [
        (event["communicator"], event["rank"], event["number"])
        for event in job.events("nccl", "--run", "all")
    ]
    first, second = ([each for each, own, _ in calls if own == rank] for rank in (0, 1))
    assert [one == other for one, other in zip(first, second, strict=True)] == [True, True, False]
    assert len(set(first)) == 3
    assert {number for *_, number in calls} == {1}


def test_each_caller_reaches_its_own_copy_of_nccl(job):
    """A second copy of NCCL, under another name, with a library that links it."""
    (job.folder / "other.c").write_text("int ncclAllReduce(void) { return 42; }")
    (job.folder / "user.c").write_text(
        "int ncclAllReduce(); int use(void) { return ncclAllReduce(0L, 0L, 0L, 0, 0, 0L, 0L) + 1; }"
    )
    for build in (["other.c", "-olibother.so"], ["user.c", "-olibuser.so", "./libother.so"]):
        subprocess.run([shutil.which("cc"), "-shared", "-fPIC", *build], cwd=job.folder, check=True)
    source = """
    print(all_reduce(world, 1), ctypes.CDLL("./libuser.so").use(), end=" ")
    print(ctypes.CDLL("./libother.so").ncclAllReduce())
    """
    assert job.python(PRELUDE + source, "0", **NCCL).stdout == "0 43 42\n"


def test_a_probe_finds_no_nccl_where_there_is_none(job):
    source = "import ctypes; print(hasattr(ctypes.CDLL(None), 'ncclAllReduce'))"
    assert job.python(source).stdout == "False\n"

"""The rules about kernels at their edges, and with no counters, on composed traces."""

import struct

import pytest
from composer import FLAT, MS, US, loop
from support import MIB, findings_of, report_on, status_of, warnings_of

COUNTER, ARGUMENT, NEXT_ARGUMENT = 17, 128, 129
NAMES = """ns dram_bytes dram_written_bytes dram_share l2_sectors l2_sector_share l2_tag_share
issue_share active_share occupancy instructions thread_instructions tensor_share l1_data_share
l1_wavefronts l1_outbound_share fma_share alu_share fp64_share special_share l1_sectors l1_hits
local_load_sectors local_store_sectors shared_load_conflicts shared_store_conflicts
shared_load_wavefronts shared_store_wavefronts patched_instructions global_bytes load_bytes
store_bytes load_sectors store_sectors load_requests store_requests local_requests""".split()  # noqa: SIM905
SOUND = dict.fromkeys(NAMES, 0) | {
    "ns": MS, "active_share": 1, "occupancy": 0.9, "instructions": 1e6, "l1_wavefronts": 1e6,
    "patched_instructions": 1e6, "thread_instructions": 32e6, "l1_sectors": 1e6, "l2_sectors": 1e6,
}  # fmt: skip
CONFLICTS = {"shared_load_conflicts": 9e5, "shared_load_wavefronts": 1e6, "l1_data_share": 0.9}
STREAMS = {"dram_share": 0.9, "dram_bytes": 512 * MIB, "dram_written_bytes": 256 * MIB}
STREAMS |= {"l2_sectors": 16 * MIB}
ARRAYS = [(1 << 44) + (index << 32) for index in range(3)]
BLOCKS = 50000
GREEN_CONTEXTS = 17


def describe_gpu(job):
    name = job.string("Composed")
    job.name(6, struct.pack("<4IQ", 0, name, name, 100, 1 << 36))
    job.name(8, struct.pack("<4B5I", 0, 8, 0, 32, 2048, 65536, 164 << 10, 1024, 40 * MIB))


def count(job, kernel, line, values, arguments=(), then=None):
    """One measured launch. `then` is the next one's kernel, line and arguments."""
    job.name(7, struct.pack("<II", 10, job.string("on")))
    job.correlation += 1

    def record(op, kernel, line, value):
        fields = [0, job.kernel(kernel), BLOCKS | FLAT, 128 | FLAT, value]
        job.record(COUNTER, op, fields, line, sequence=job.correlation)

    for address in arguments:
        record(ARGUMENT, kernel, line, address)
    for name, value in (SOUND | values).items():
        record(NAMES.index(name), kernel, line, *struct.unpack("<Q", struct.pack("<d", value)))
    for address in then[2] if then else ():
        record(NEXT_ARGUMENT, *then[:2], address)


def report_of(folder, step, measure=None, evidence="timeline", array_bytes=256 * MIB):
    def before(job):
        describe_gpu(job)
        for address in ARRAYS:
            job.malloc(1, address, array_bytes)
        if measure:
            measure(job)

    return report_on(loop(step, evidence, 0.5, before).write(folder / "job"))


def one_kernel(job):
    job.large_launch(10, gpu=MS, count=10, name="mine")
    job.sync()


def measuring(values, *arguments):
    return lambda job: count(job, "mine", 10, values, arguments)


def test_a_fault_is_a_warning_only_where_it_is_the_limit(tmp_path):
    (finding,) = warnings_of(report_of(tmp_path, one_kernel, measuring(CONFLICTS)))
    assert (finding["rule"], finding["site"]["line"]) == ("bank-conflicts", 10)
    assert finding["metrics"]["gain_ms_per_step"] == pytest.approx(9, rel=0.02)
    hidden = CONFLICTS | {"l1_data_share": 0.5, "issue_share": 0.9}
    report = report_of(tmp_path, one_kernel, measuring(hidden))
    assert status_of(report, "bank-conflicts") == "clean"


def test_a_faster_kernel_wins_nothing_while_the_gpu_waits_for_the_host(tmp_path):
    def step(job):
        job.large_launch(10, gpu=MS, count=10, name="mine")
        job.load(5, 20 * MS)

    (finding,) = findings_of(report_of(tmp_path, step, measuring(CONFLICTS)), "bank-conflicts")
    assert (finding["severity"], finding["metrics"]["gain_share"]) == ("info", 0)


def test_one_kernel_gets_one_warning(tmp_path):
    spills = {
        "local_load_sectors": 9e5,
        "shared_load_wavefronts": 5e5,
        "shared_load_conflicts": 4e5,
    }
    report = report_of(tmp_path, one_kernel, measuring(CONFLICTS | spills))
    assert [(f["rule"], f["severity"]) for f in report["findings"]] == [
        ("register-spills", "warning"),
        ("bank-conflicts", "info"),
    ]


@pytest.mark.parametrize(
    ("lengths", "withheld", "words"),
    [([15 * US], "too-short", "too short"), ([MS, 2 * MS], "uneven", "differ too much")],
)
def test_a_verdict_is_withheld(tmp_path, lengths, withheld, words):
    def measure(job):
        for ns in lengths:
            count(job, "mine", 10, CONFLICTS | {"ns": ns})

    report = report_of(tmp_path, one_kernel, measure)
    (check,) = (check for check in report["checks"] if check["rule"] == "bank-conflicts")
    assert (check["status"], words in check["reason"]) == ("unavailable", True)
    assert report["processes"][0]["devices"][0]["kernels"][0]["withheld"] == withheld


@pytest.mark.parametrize(
    ("arguments", "array_bytes", "status"),
    [
        ([ARRAYS[0]], 64 * MIB, "found"),
        ([ARRAYS[0], ARRAYS[0] + 4096], 64 * MIB, "found"),
        (ARRAYS, 64 * MIB, "clean"),
        ([ARRAYS[0]], 4096, "unavailable"),  # a table of pointers
        ([ARRAYS[0], 1 << 50], 64 * MIB, "unavailable"),  # memory that has no record
    ],
)
def test_rereading_needs_the_whole_footprint(tmp_path, arguments, array_bytes, status):
    measure = measuring(STREAMS, *arguments)
    report = report_of(tmp_path, one_kernel, measure, array_bytes=array_bytes)
    assert status_of(report, "cache-locality") == status


def test_fusing_a_loop_in_place_still_leaves_one_pass(tmp_path):
    def step(job):
        for line, name in [(10, "one"), (11, "other")] * 5:
            job.large_launch(line, gpu=MS, name=name)
        job.sync()

    def measure(job):
        count(job, "one", 10, STREAMS, ARRAYS[:1], ("other", 11, ARRAYS[:1]))
        count(job, "other", 11, STREAMS, ARRAYS[:1], ("one", 10, ARRAYS[:1]))

    (finding,) = warnings_of(report_of(tmp_path, step, measure))
    assert finding["metrics"]["gain_share"] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("launch", "severity"),
    [
        ({"name": "mine"}, "warning"),
        ({"name": "ncclDevKernel_AllReduce"}, None),
        ({"name": "spin_kernel"}, None),
        ({"name": "mine", "blocks": 400}, "info"),  # under one wave
        ({"name": "mine", "blocks": 1600}, None),
    ],
)
def test_a_long_kernel_with_a_small_grid_needs_no_counters(tmp_path, launch, severity):
    def step(job):
        job.launch(10, gpu=2 * MS, count=5, **{"blocks": 4} | launch)
        job.sync()

    report = report_of(tmp_path, step, evidence="timed")
    found = [(f["severity"], f["evidence"]) for f in findings_of(report, "low-occupancy")]
    assert found == ([(severity, "static")] if severity else [])
    assert status_of(report, "low-occupancy") == ("found" if severity else "unavailable")


def test_a_small_grid_may_fill_a_green_context(tmp_path):
    def step(job):
        job.fact(GREEN_CONTEXTS, "created")
        job.launch(10, gpu=2 * MS, count=5, blocks=4)
        job.sync()

    report = report_of(tmp_path, step, evidence="timed")
    assert (report["findings"], status_of(report, "low-occupancy")) == ([], "unavailable")
    assert report["processes"][0]["devices"][0]["kernels"][0]["waves"] is None


def test_a_small_grid_beside_another_stream_is_no_warning(tmp_path):
    def step(job):
        job.launch(10, gpu=10 * MS, blocks=4, name="mine", stream=5)
        job.large_launch(11, gpu=MS, count=10)
        job.sync()

    assert warnings_of(report_of(tmp_path, step, evidence="timed")) == []


@pytest.mark.parametrize(
    ("attributes", "occupancy", "limiter", "rules"),
    [
        ((16, 0, 0), 1, None, []),
        ((168, 0, 0), 0.1875, "registers", ["low-occupancy"]),
        ((32, 40 << 10, 0), 0.25, "shared-memory", ["low-occupancy"]),
        ((40, 0, 40), 0.75, "registers", []),
        ((32, 0, 256), 1, None, ["register-spills"]),
    ],
)
def test_what_a_launch_shows_by_itself(tmp_path, attributes, occupancy, limiter, rules):
    def step(job):
        job.large_launch(10, gpu=MS, count=10, name="mine", attributes=attributes)
        job.sync()

    report = report_of(tmp_path, step, evidence="timed")
    (kernel,) = report["processes"][0]["devices"][0]["kernels"]
    assert (kernel["theoretical_occupancy"], kernel["occupancy_limiter"]) == (occupancy, limiter)
    assert (kernel["evidence"], kernel["local_bytes"]) == ("static", attributes[2])
    assert [(f["rule"], f["severity"], f["evidence"]) for f in report["findings"]] == [
        (rule, "info", "static") for rule in rules
    ]

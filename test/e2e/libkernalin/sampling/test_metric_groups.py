"""The recorder's metric groups, counted again by NVIDIA's CUPTI, which needs no GPU for that."""

import ctypes
import subprocess
from ctypes import c_char_p, c_int, c_size_t, c_void_p

import pytest
from support import BUILD, DEPS, IS_ARM

FOLDER = DEPS / "headers/cuda13/lib"
RANGES, SAMPLING = 0, 1
METRICS = 52

pytestmark = pytest.mark.skipif(IS_ARM, reason="the groups are the same on any machine")


def call(name, *fields):
    """Gives the fields as CUPTI left them."""
    ctypes.CDLL(FOLDER / "libnvperf_host.so")
    types = [c_size_t, c_void_p, *(type(field) for field in fields)]
    layout = {"_fields_": [(f"f{index}", kind) for index, kind in enumerate(types)]}
    record = type("Parameters", (ctypes.Structure,), layout)
    parameters = record(ctypes.sizeof(record), None, *fields)
    function = ctypes.CDLL(FOLDER / "libcupti.so.13")[f"cuptiProfilerHost{name}"]
    assert function(ctypes.byref(parameters)) == 0
    return [getattr(parameters, f"f{index}") for index in range(2, len(types))]


def passes_for(chip, purpose, metrics):
    *_, host = call("Initialize", c_int(purpose), c_char_p(chip.encode()), c_void_p(), c_void_p())
    host = c_void_p(host)
    names = (c_char_p * len(metrics))(*(metric.encode() for metric in metrics))
    call("ConfigAddMetrics", host, ctypes.cast(names, c_void_p), c_size_t(len(metrics)))
    size = c_size_t(call("GetConfigImageSize", host, c_size_t())[-1])
    image = ctypes.create_string_buffer(size.value)
    call("GetConfigImage", host, size, ctypes.cast(image, c_void_p))
    return call("GetNumOfPasses", size, ctypes.cast(image, c_void_p), c_size_t())[-1]


# The chips with an L2 cache in one piece have no fabric to count.
@pytest.mark.parametrize(
    ("chip", "most_groups", "lacking"),
    [("GA100", 6, 0), ("AD102", 4, 1), ("GH100", 4, 0), ("GB100", 4, 0), ("GB202", 4, 1)],
)
def test_each_group_takes_one_pass_and_none_is_left_out(chip, most_groups, lacking):
    command = [BUILD / "hosts/metric_groups", FOLDER / "libcupti.so.13", chip]
    *groups, sampled = map(str.split, subprocess.check_output(command, text=True).splitlines())
    assert [passes_for(chip, RANGES, group) for group in groups] == [1] * len(groups)
    assert passes_for(chip, SAMPLING, sampled) == 1
    assert passes_for(chip, RANGES, groups[0] + groups[2]) > 1
    assert len({metric for group in groups for metric in group}) == METRICS - lacking
    assert len(groups) <= most_groups

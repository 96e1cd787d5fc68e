"""Turns the recorder off and on inside the running process, for paired timings.

One step's time varies far more between processes than the recorder adds. The product has no such
switch, so this reaches into memory: it sets the recorder's state, and takes the tracker out of
PyTorch's list. What remains while off is a jump and a test on each hooked call.
"""

import ctypes
import functools
import itertools
import struct
import subprocess
from pathlib import Path

RECORDING, OVER = 1, 2
FUNCTION_BYTES = 32
SPARSE_MARKS, ALL_MARKS, NO_MARKS = range(3)


def load_address(name):
    for line in Path("/proc/self/maps").read_text().splitlines():
        if line.endswith(name):
            return int(line.split("-")[0], 16), line.split(maxsplit=5)[-1]
    raise LookupError(f"{name} is not loaded")


def address_of(library, symbol):
    base, path = load_address(library)
    table = subprocess.run(["nm", path], check=True, capture_output=True, text=True).stdout
    rows = (line.split() for line in table.splitlines())
    return base + next(int(row[0], 16) for row in rows if row[-1].split(".")[0] == symbol)


class Memory:
    def __init__(self):
        self.file = Path("/proc/self/mem").open("rb", buffering=0)  # noqa: SIM115

    def words(self, address, count):
        try:
            self.file.seek(address)
            data = self.file.read(8 * count)
        except (OSError, OverflowError, ValueError):
            return ()
        return struct.unpack(f"{len(data) // 8}Q", data[: len(data) // 8 * 8])


def find_tracker_list():
    """The address of the vector's end pointer in the first device's allocator."""
    memory = Memory()
    tracker = address_of("libkernalin.so", "kl_track")
    pointer = address_of("libc10_cuda.so", "_ZN3c104cuda20CUDACachingAllocator9allocatorE")
    for devices in memory.words(memory.words(pointer, 1)[0], 4096):
        for device in memory.words(devices, 1):
            words = memory.words(device, 2048)
            for index, (begin, end) in enumerate(itertools.pairwise(words)):
                if end - begin == FUNCTION_BYTES and memory.words(begin, 4)[3:] == (tracker,):
                    return device + 8 * (index + 1)
    raise LookupError("the tracker is not attached")


class Switch:
    def __init__(self):
        self.state = ctypes.c_int.from_address(address_of("libkernalin.so", "kl_session_state"))
        self.list_end = ctypes.c_uint64.from_address(find_tracker_list())
        self.attached_end = self.list_end.value

    @functools.cached_property
    def marks(self):
        return ctypes.c_int.from_address(address_of("libkernalin.so", "marking"))

    def set(self, on):
        self.state.value = RECORDING if on else OVER
        self.list_end.value = self.attached_end - (0 if on else FUNCTION_BYTES)

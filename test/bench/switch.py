"""Turns the recorder off and on inside the running process, for paired timings.

One step's time varies far more between processes than the recorder adds. The product has no such
switch, so this reaches into memory: it sets the recorder's state, takes the tracker out of
PyTorch's list, and gives the allocator its own vtable back. What remains while off is the way into
each hook.
"""

import ctypes
import functools
import struct
import subprocess
from pathlib import Path

ALLOCATOR = "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
VTABLE = "_ZTVN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocatorE"
RECORDING, OVER = 1, 2
FUNCTION_BYTES = 32
SPARSE_MARKS, ALL_MARKS, NO_MARKS = range(3)


def load_address(name):
    for line in Path("/proc/self/maps").read_text().splitlines():
        if line.endswith(name):
            return int(line.split("-")[0], 16), line.split(maxsplit=5)[-1]
    raise LookupError(f"{name} is not loaded")


def address_of(library, symbol, is_prefix=False):
    start, path = load_address(library)
    segments = subprocess.check_output(["readelf", "-lW", path], text=True)
    base = start - int(segments.partition(" LOAD ")[2].split()[1], 16)
    table = subprocess.run(["nm", path], check=True, capture_output=True, text=True).stdout
    for address, *_, name in map(str.split, table.splitlines()):
        if name.split(".")[0] == symbol or (
            is_prefix and name.startswith(symbol) and "." not in name
        ):
            return base + int(address, 16)
    raise LookupError(f"{library} has no {symbol}")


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


def find_allocator():
    return Memory().words(address_of("libc10_cuda.so", ALLOCATOR), 1)[0]


def find_vtable():
    return address_of("libc10_cuda.so", VTABLE) + 16


def find_tracker_list():
    """The address of the vector in the first device's allocator."""
    memory, allocator = Memory(), find_allocator()
    tracker = address_of("libkernalin.so", "kl_track")
    for devices in memory.words(allocator, 8192):
        for device in memory.words(devices, 1):
            words = memory.words(device, 2048)
            for index, (begin, room_end) in enumerate(zip(words, words[2:], strict=False)):
                if room_end - begin == FUNCTION_BYTES and memory.words(begin, 4)[3:] == (tracker,):
                    return device + 8 * index
    raise LookupError("the tracker is not attached")


class Switch:
    def __init__(self):
        self.state = ctypes.c_int.from_address(address_of("libkernalin.so", "kl_session_state"))
        allocator, vector = find_allocator(), find_tracker_list()
        self.words = [ctypes.c_uint64.from_address(at) for at in (vector + 8, allocator)]
        self.while_off = [*Memory().words(vector, 1), find_vtable()]
        self.while_on = None

    @functools.cached_property
    def marks(self):
        return ctypes.c_int.from_address(address_of("libkernalin.so", "marking"))

    @functools.cached_property
    def window(self):
        return ctypes.c_bool.from_address(address_of("libkernalin.so", "kl_window_flag"))

    def set(self, on):
        if self.state.value == RECORDING:
            self.while_on = [word.value for word in self.words]
        self.state.value = RECORDING if on else OVER
        for word, value in zip(self.words, self.while_on if on else self.while_off, strict=True):
            word.value = value

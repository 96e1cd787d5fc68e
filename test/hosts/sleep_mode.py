"""6 GiB of live tensors in a pool that can give its memory back, as vLLM's sleep mode does.

Its arguments name the functions to call. Then it prints the bytes in use on the GPU, and dies.
"""

import ctypes
import struct
import sys
import time

import cu
import torch

GIB = 1 << 30
PINNED_ON_DEVICE_0 = struct.pack("<4i16x", 1, 0, 1, 0)  # CUmemAllocationProp
READ_AND_WRITE = struct.pack("<3i", 1, 0, 3)  # CUmemAccessDesc
regions = {}


def map_at(address, size):
    handle = cu.made_by("cuMemCreate", size, PINNED_ON_DEVICE_0, 0)
    assert cu.cuMemMap(address, size, 0, handle, 0) == 0
    assert cu.cuMemSetAccess(address, size, READ_AND_WRITE, 1) == 0
    regions[address] = size, handle


@ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_size_t)
def allocate(size):
    address = cu.made_by("cuMemAddressReserve", size, 0, 0, 0)
    map_at(address, size)
    return address


def sleep():
    for address, (size, handle) in regions.items():
        assert cu.cuMemUnmap(address, size) == cu.cuMemRelease(handle) == 0


def wake():
    for address, (size, _) in regions.items():
        map_at(address, size)


def oom():
    held = []
    while True:
        held.append(torch.empty(total // 5, dtype=torch.uint8, device="cuda"))


def finish():
    """The last tensor makes a new peak, which NVML has the time to sample."""
    weights.append(torch.empty(64 << 20, dtype=torch.uint8, device="cuda"))
    time.sleep(1.2)
    print(total - torch.cuda.mem_get_info()[0], flush=True)
    cu.die()


total = torch.cuda.mem_get_info()[1]
function = ctypes.cast(allocate, ctypes.c_void_p).value
allocator = torch._C._cuda_customAllocator(function, function)  # nothing is ever freed
pool = torch.cuda.MemPool(allocator)
with torch.cuda.use_mem_pool(pool):
    weights = [torch.empty(2 * GIB, dtype=torch.uint8, device="cuda") for _ in range(3)]
if __name__ == "__main__":
    try:
        for step in sys.argv[1:]:
            globals()[step]()
    finally:
        finish()

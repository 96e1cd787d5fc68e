"""collectives.py KIND CASE, under torchrun: a loop of all-reduces, in which rank 1 goes wrong.

The ranks share one GPU. KIND is the way that they communicate.
"""

import contextlib
import ctypes
import os
import socket
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed import _symmetric_memory

rank, kind, case = int(os.environ["RANK"]), *sys.argv[1:]
os.environ.update(
    NCCL_HOSTID=f"host{rank}",  # so that NCCL's data goes through sockets
    NCCL_SOCKET_IFNAME="lo",
    NCCL_IB_DISABLE="1",
    TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES="1",
    TORCH_SYMM_MEM_DISABLE_MULTICAST="1",
)
COUNT = 1 << 16
FLOAT32, SUM = 7, 0
kept_open = []


class UniqueId(ctypes.Structure):
    _fields_ = (("words", ctypes.c_uint64 * 16),)


def by_pytorch():
    values = torch.zeros(COUNT, device="cuda")
    return values, lambda: dist.all_reduce(values)  # pytorch reduces


def by_symmetric_memory():
    values = _symmetric_memory.empty(COUNT, device="cuda").zero_()
    group = dist.group.WORLD.group_name
    _symmetric_memory.rendezvous(values, group)
    all_reduce = torch.ops.symm_mem.one_shot_all_reduce
    return values, lambda: all_reduce(values, "sum", group)  # symmetric reduces


def by_ctypes():
    values, nccl = torch.zeros(COUNT, device="cuda"), ctypes.CDLL("libnccl.so.2")
    unique_id, communicator = UniqueId(), ctypes.c_void_p()
    nccl.ncclGetUniqueId(ctypes.byref(unique_id))
    dist.broadcast_object_list(shared := [bytes(unique_id)])
    unique_id = UniqueId.from_buffer_copy(shared[0])
    nccl.ncclCommInitRank(ctypes.byref(communicator), dist.get_world_size(), unique_id, rank)
    data = ctypes.c_void_p(values.data_ptr())
    arguments = (data, data, ctypes.c_size_t(COUNT), FLOAT32, SUM, communicator, None)
    return values, lambda: nccl.ncclAllReduce(*arguments)  # ctypes reduces


def stop_traffic():
    """Leaves this process's connections open and silent, as a failed link does."""
    for number in [int(path.name) for path in Path("/proc/self/fd").iterdir()]:
        with contextlib.suppress(OSError):
            connection = socket.socket(fileno=number)
            kept_open.append(connection)
            is_internet = connection.family in (socket.AF_INET, socket.AF_INET6)
            if is_internet and connection.getpeername()[1] != int(os.environ["MASTER_PORT"]):
                kept_open.extend((connection.dup(), *socket.socketpair()))
                os.dup2(kept_open[-1].fileno(), number)


dist.init_process_group("nccl" if kind == "pytorch" else "gloo")
build = {"pytorch": by_pytorch, "symmetric": by_symmetric_memory, "ctypes": by_ctypes}[kind]
values, reduce = build()
for step in range(40):
    if step == 12:
        print("midway", flush=True)
    if (step, rank, case) == (12, 1, "absent"):
        time.sleep(600)
    if (step, rank, case) == (12, 1, "link"):
        stop_traffic()
    values.mul_(0.5)
    reduce()
    values[0].item()
dist.barrier()
dist.destroy_process_group()

"""random_fault.py INJECTOR MARKS:LAUNCH...: gpt2_train, once for each, with that launch faulting.

Each run is a forked process, recorded in a folder of its own name. They start side by side, and
then have the GPU in turn.
"""

import contextlib
import ctypes
import multiprocessing
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench"))

import reference
import torch
from switch import address_of
from transformers import GPT2LMHeadModel  # noqa: F401

ROUTES = 1024
turn = multiprocessing.Lock()


def run(name):
    marks, launch = name.split(":")
    os.environ.update(KERNALIN_DIR=str(Path(name).resolve()), KERNALIN_PROGRESS_MARKS=marks)
    step = reference.gpt2_train()
    routes = ctypes.c_void_p(address_of("libkernalin.so", "kl_routes"))
    fault_at = ctypes.CDLL(sys.argv[1]).fault_at
    reference.step_times_ms(step, 1)
    with turn, contextlib.suppress(RuntimeError):
        reference.step_times_ms(step, 2)
        fault_at(routes, ctypes.c_size_t(ROUTES), ctypes.c_long(int(launch)))
        for _ in range(8):
            step()
        torch.cuda.synchronize()


with multiprocessing.get_context("fork").Pool(3, maxtasksperchild=1) as pool:
    pool.map(run, sys.argv[2:], chunksize=1)
    pool.close()
    pool.join()

"""PyTorch asks for half of the GPU while another framework's pool holds three quarters of it:
beside_a_pool.py jax|cupy [release]."""

import sys

import torch

total = torch.cuda.get_device_properties(0).total_memory
if sys.argv[1] == "jax":
    import jax.numpy

    jax.numpy.ones(8).block_until_ready()
else:
    import cupy

    cupy.empty(total * 3 // 4, cupy.uint8)
    if "release" in sys.argv:
        cupy.get_default_memory_pool().free_all_blocks()
torch.empty(total // 2, dtype=torch.uint8, device="cuda")

"""frameworks.py NAME: seeded work in one framework, which prints its results to the bit."""

import os
import sys

import torch

STEPS = 8


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches:
        loss = model(batch.cuda()).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(loss.item().hex())


def network():
    layers = (torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 8))
    return torch.nn.Sequential(*layers).cuda()


def eager():
    train(network(), torch.randn(STEPS, 32, 64))


def graphs():
    # Left to itself Inductor picks each reduction's order by timing it, so no two runs need agree.
    os.environ["TORCHINDUCTOR_DETERMINISTIC"] = "1"
    train(torch.compile(network(), mode="reduce-overhead"), torch.randn(STEPS, 32, 64))


def loader():
    data = torch.randn(STEPS * 32, 64)
    model = network()
    train(model, torch.utils.data.DataLoader(data, 32, num_workers=2, pin_memory=True))


def ddp():
    torch.distributed.init_process_group(
        "nccl", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    train(torch.nn.parallel.DistributedDataParallel(network()), torch.randn(STEPS, 32, 64))
    torch.distributed.destroy_process_group()


def triton_kernel():
    global tl  # Triton looks names up in the module
    import triton
    import triton.language as tl

    @triton.jit
    def halve(values):
        places = values + tl.program_id(0) * 128 + tl.arange(0, 128)
        tl.store(places, tl.load(places) / 2 + 1)

    values = torch.randn(1024).cuda()
    for _ in range(STEPS):
        halve[(8,)](values)
    print(values.cpu().sum().item().hex())


def cupy_kernel():
    import cupy

    halve = cupy.ElementwiseKernel("float32 x", "float32 y", "y = x / 2 + 1", "halve")
    values = cupy.arange(1024, dtype=cupy.float32)
    for _ in range(STEPS):
        values = halve(values)
    print(float(values.get().sum()).hex())


def jax_kernel():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    halve = jax.jit(lambda x: jax.numpy.tanh(x / 2 + 1))
    values = jax.numpy.arange(1024.0)
    for _ in range(STEPS):
        values = halve(values)
    print(values.tolist())


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]]()

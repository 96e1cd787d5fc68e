"""Trains small models in several ways, each in a process of its own, and writes what PyTorch says
of each run's memory to truth.json. An argument names one model; the default is all of them."""

import concurrent.futures
import contextlib
import functools
import json
import multiprocessing
import os
import sys
import time
from pathlib import Path
from unittest import mock

import peft
import torch
import torch.distributed as dist
import torchvision
import transformers
from torch.distributed._tools.fsdp2_mem_tracker import FSDPMemTracker
from torch.distributed._tools.mem_tracker import MemTracker
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils.checkpoint import checkpoint
from transformers import GPT2LMHeadModel, LlamaForCausalLM

STEPS = 4
TIMED_STEPS = 14
LIMIT_BYTES = 12 << 30
BATCHES = {"llama": 4, "resnet": 64, "gpt2": 2, "lora": 2, "fsdp": 4}
RESIZED = ("llama", "resnet", "gpt2")


def llama(dtype=torch.float32):
    """With a batch of 4, its activations have the very shapes of its weights."""
    config = transformers.LlamaConfig(
        hidden_size=1024,
        intermediate_size=4096,
        num_hidden_layers=8,
        num_attention_heads=16,
        num_key_value_heads=4,
        vocab_size=32000,
        use_cache=False,
    )
    with torch.device("cuda"):
        return LlamaForCausalLM(config).to(dtype)


def build(name):
    if name == "resnet":
        return torchvision.models.resnet50().cuda()
    if name == "gpt2":
        return GPT2LMHeadModel(transformers.GPT2Config(n_layer=6, use_cache=False)).cuda()
    if name == "lora":
        adapters = peft.LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
        return peft.get_peft_model(llama(torch.bfloat16), adapters)
    model = llama()
    if name == "fsdp":
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
        policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
        for module in (*model.model.layers, model):
            fully_shard(module, mp_policy=policy)
    return model


def checkpoint_layers(model):
    if not isinstance(model, torchvision.models.ResNet):
        model.gradient_checkpointing_enable({"use_reentrant": False})
    for block in model.modules():
        if isinstance(block, torchvision.models.resnet.Bottleneck):
            block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)


def loss_of(name, model, batch):
    with torch.autocast("cuda", torch.bfloat16, enabled=name in ("llama", "resnet", "lora")):
        if name == "resnet":
            images = torch.randn(batch, 3, 224, 224, device="cuda")
            labels = torch.randint(1000, (batch,), device="cuda")
            return torch.nn.functional.cross_entropy(model(images), labels)
        tokens = torch.randint(1, 32000, (batch, 1024), device="cuda")
        return model(tokens, labels=tokens).loss


def size_of(tensors):
    local = (getattr(tensor, "_local_tensor", tensor) for tensor in tensors if tensor is not None)
    return sum(tensor.nbytes for tensor in local if tensor.is_cuda)


def tracker_for(name, model, optimizer):
    if name == "fsdp":
        return FSDPMemTracker(model, optimizer)
    for parameter in model.parameters():
        if not parameter.requires_grad:  # MemTracker would fail to hook it
            parameter.register_hook = parameter.register_post_accumulate_grad_hook = mock.Mock()
    tracker = MemTracker()
    tracker.track_external(model, optimizer)
    return tracker


def snapshot_of(tracker, moment):
    sizes = tracker.get_tracker_snapshot(moment)[torch.device("cuda", 0)]
    return {getattr(kind, "name", kind): size for kind, size in sizes.items()}


def train(name, batch, checkpoints=False, tracks=False, limit_bytes=0):
    truth = {"pid": os.getpid(), "fits": False}
    if limit_bytes:
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(limit_bytes / total)
    model = build(name).train()
    if checkpoints:
        checkpoint_layers(model)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = (
        torch.optim.SGD(trained, 0.01, momentum=0.9)
        if name == "resnet"
        else torch.optim.AdamW(trained, 1e-5)
    )
    tracker = tracker_for(name, model, optimizer) if tracks else None
    times = []
    with contextlib.suppress(torch.OutOfMemoryError), tracker or contextlib.nullcontext():
        for _ in range(STEPS if tracks or limit_bytes else TIMED_STEPS):
            start = time.perf_counter()
            loss = loss_of(name, model, batch)
            truth["after_forward"] = tracker and snapshot_of(tracker, "current")
            loss.backward()
            truth["gradients_bytes"] = size_of(parameter.grad for parameter in trained)
            optimizer.step()
            optimizer.zero_grad()
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
            if tracker:
                tracker.reset_mod_stats()
        truth |= {"fits": True, "step_s": sorted(times)[len(times) // 2]}
    states = (tensor for state in optimizer.state.values() for tensor in state.values())
    return truth | {
        "parameters_bytes": size_of(model.parameters()),
        "optimizer_bytes": size_of(states),
        "at_peak": tracker and snapshot_of(tracker, "peak"),
        "peak_requested_bytes": torch.cuda.memory_stats()["requested_bytes.all.peak"],
        "peak_reserved_bytes": torch.cuda.max_memory_reserved(),
    }


def in_new_process(*arguments, **options):
    context = multiprocessing.get_context("fork")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(train, *arguments, **options).result()


def largest_batch(name):
    fitting, failing = BATCHES[name], 8 * BATCHES[name]
    while failing - fitting > 1:
        middle = (fitting + failing) // 2
        if in_new_process(name, middle, limit_bytes=LIMIT_BYTES)["fits"]:
            fitting = middle
        else:
            failing = middle
    return fitting


def sizes_of(name):
    runs = {"tracked": in_new_process(name, BATCHES[name], tracks=True)}
    for batch in (BATCHES[name] * times // 2 for times in (1, 4, 8) if name in RESIZED):
        runs[batch] = in_new_process(name, batch)
        runs[batch]["fits"] = in_new_process(name, batch, limit_bytes=LIMIT_BYTES)["fits"]
    return runs | {"largest": name in RESIZED and largest_batch(name)}


def main():
    names = sys.argv[1:] or list(BATCHES)
    truth = {"limit_bytes": LIMIT_BYTES}
    with concurrent.futures.ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as pool:
        truth |= zip(names, pool.map(sizes_of, names), strict=True)
    for name in names:  # alone on the GPU, since these are timed
        truth[name] |= {"batch": BATCHES[name], "recorded": in_new_process(name, BATCHES[name])}
        if name in RESIZED:
            truth[name]["checkpointed"] = in_new_process(name, BATCHES[name], checkpoints=True)
        Path("truth.json").write_text(json.dumps(truth, indent=1))


main()

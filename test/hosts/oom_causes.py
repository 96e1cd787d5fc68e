"""Jobs that run out of a 2 GiB cap, each for a cause of its own: oom_causes.py NAME [FIX...].

A fix is a word that the job knows, or a number that divides its batch.
"""

import contextlib
import io
import sys

import torch
from small_models import Model, loss_of, tokens_of
from torch import nn

name, *fixes = sys.argv[1:]
divisor = next((int(fix) for fix in fixes if fix.isdigit()), 1)
Model.checkpoints = "checkpoint" in fixes


def batch_of(rows, length=250):
    return tokens_of(rows // divisor, length)


def optimizer_of(model):
    return torch.optim.AdamW(model.parameters(), fused="fused" in fixes or None)


def train(model, rows, steps=3, optimizer=None, length=250):
    optimizer = optimizer or optimizer_of(model)
    for _ in range(steps):
        for _ in range(divisor if "accumulate" in fixes else 1):
            tokens = batch_of(rows, length)
            loss_of(model(tokens), tokens).backward()
        optimizer.step()  # steps
        optimizer.zero_grad()


def logits():
    train(Model(layers=2, vocabulary=40000).cuda(), 16)


def activations():
    train(Model(layers=16).cuda(), 48)


def second_step():
    train(Model(layers=16).cuda(), 14)


def one_long_sequence():
    train(Model(layers=16).cuda(), 1, length=5000)


def optimizer_temporaries():
    train(Model(layers=8, width=1536).cuda(), 2)


def model_state():
    train(Model(layers=12, width=1536).cuda(), 2)


def kept_graphs():
    model, total = Model().cuda(), 0
    train(model, 8)
    with torch.no_grad() if "no_grad" in fixes else contextlib.nullcontext():
        for _ in range(30):
            tokens = batch_of(8)
            total += loss_of(model(tokens), tokens)  # evaluates


@torch.no_grad()
def predict(model, gather):
    outputs = []
    for _ in range(40):
        logits = model(batch_of(16))  # predicts
        outputs = gather(outputs, logits.argmax(-1) if "argmax" in fixes else logits)


def listed_outputs():
    model = Model(vocabulary=5000).cuda()
    train(model, 8)
    predict(model, lambda outputs, new: [*outputs, new])


def joined_outputs():
    model = Model(vocabulary=5000).cuda()
    train(model, 8)
    predict(model, lambda outputs, new: [torch.cat([*outputs, new])])  # joins


def kept_views():
    model, seen = Model(vocabulary=5000).cuda(), []
    optimizer = optimizer_of(model)
    for _ in range(60):
        tokens = batch_of(8)
        logits = model(tokens)  # makes logits
        last = logits.detach()[:, -1]
        seen.append(last.clone() if "clone" in fixes else last)
        loss_of(logits, tokens).backward()
        optimizer.step()
        optimizer.zero_grad()


def kept_checkpoint():
    model, file = Model(layers=5, width=1536), io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    saved = torch.load(file, map_location="cpu" if "cpu" in fixes else "cuda")  # loads
    model.cuda().load_state_dict(saved)
    train(model, 13, optimizer=torch.optim.AdamW(model.parameters(), fused=True))


def shape_bug():
    predictions, kept = torch.empty(300_000, 1, device="cuda"), []
    for _ in range(20):
        kept.append(torch.empty(8 << 20, device="cuda"))
        train(nn.Sequential(nn.Embedding(1000, 1000)).cuda(), 1, steps=1)
    targets = torch.empty(300_000, device="cuda")
    return (predictions.squeeze(1) if "squeeze" in fixes else predictions) - targets  # broadcasts


torch.cuda.set_per_process_memory_fraction(
    (2 << 30) / torch.cuda.get_device_properties(0).total_memory
)
globals()[name]()

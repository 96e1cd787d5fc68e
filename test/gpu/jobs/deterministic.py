"""Trains a small transformer deterministically, and prints the bits of each step's loss."""

import os

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
import torch

torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(1024, 8, 4096, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 2).cuda()
optimizer = torch.optim.AdamW(model.parameters())
batch, target = torch.randn(2, 16, 512, 1024, device="cuda")
for _ in range(40):
    with torch.autocast("cuda", torch.bfloat16):
        loss = (model(batch) - target).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item().hex())

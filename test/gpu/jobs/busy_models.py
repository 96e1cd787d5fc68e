"""Jobs that keep the GPU busy. Each builder takes the changes to make, and returns one step."""

import math

import torch
import torch.nn.functional as F
import torchvision
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint


def training(model, loss_of, optimizer=None, dtype=torch.bfloat16):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step():
        with torch.autocast("cuda", dtype or torch.bfloat16, enabled=dtype is not None):
            loss = loss_of()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def gpt2(changes):
    """With no changes, the reference workload gpt2_train."""
    config = transformers.GPT2Config(
        use_cache=False,
        vocab_size=50304 if "pad" in changes else 50257,
        activation_function="gelu_pytorch_tanh" if "gelu" in changes else "gelu_new",
    )
    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(config)
    optimizer = torch.optim.AdamW(model.parameters(), fused="fused" in changes or None)
    tokens = torch.randint(0, 50257, (8, 1024), device="cuda")
    run = torch.compile(model) if "compile" in changes else model
    return training(model, lambda: run(tokens, labels=tokens).loss, optimizer)


def resnet(changes):
    """With no changes, resnet_train."""
    layout = torch.contiguous_format if "nchw" in changes else torch.channels_last
    batch = 256 if "batch" in changes else 64
    model = torchvision.models.resnet50().cuda().to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, 0.9, fused="fused" in changes or None)
    images = torch.randn(batch, 3, 224, 224, device="cuda").to(memory_format=layout)
    labels = torch.randint(0, 1000, (batch,), device="cuda")
    mode = "reduce-overhead" if "graphs" in changes else None
    run = torch.compile(model, mode=mode) if {"compile", "graphs"} & changes else model
    return training(model, lambda: F.cross_entropy(run(images), labels), optimizer)


def llama(changes):
    """With no changes, llama_decode. With a static cache, generate() compiles it into graphs."""
    config = transformers.LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
    )
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(config).bfloat16().eval()
    prompt = torch.randint(3, 32000, (1, 32), device="cuda")
    options = {"cache_implementation": "static"} if "graphs" in changes else {}
    return lambda: model.generate(
        prompt, max_new_tokens=8, min_new_tokens=8, do_sample=False, pad_token_id=0, **options
    )


def rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def attention(q, k, v, mask):
    scores = q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])
    scores = scores.masked_fill(mask, -math.inf)
    return scores.softmax(-1) @ v


def mish(x):
    return x * torch.tanh(torch.log1p(torch.exp(x)))


class Block(nn.Module):
    def __init__(self, width, hidden, changes):
        super().__init__()
        self.changes = changes
        self.scale = nn.Parameter(torch.ones(2, width))
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def norm(self, x, weight):
        if "own_norm" in self.changes:
            return rms_norm(x, weight)
        return F.rms_norm(x, weight.shape, weight, 1e-6)

    def forward(self, x, mask):
        heads = self.qkv(self.norm(x, self.scale[0])).unflatten(-1, (3, -1, 64))
        q, k, v = (part.transpose(1, 2) for part in heads.unbind(2))
        if "copies" in self.changes:
            q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        if "own_attention" in self.changes:
            mixed = attention(q, k, v, mask)
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        wide = self.up(self.norm(x, self.scale[1]))
        wide = mish(wide) if "own_activation" in self.changes else F.mish(wide)
        return x + self.down(wide)


def blocks(changes):
    """Sound as it is. Each change but `tf32` plants one fault."""
    torch.set_float32_matmul_precision("high" if "tf32" in changes else "highest")
    dtype = torch.float32 if "fp32" in changes else torch.bfloat16
    hidden = 4095 if "odd" in changes else 4096
    model = nn.ModuleList(Block(1024, hidden, changes) for _ in range(6)).to("cuda", dtype)
    data = torch.randn(16, 1024, 1024, device="cuda", dtype=dtype)
    mask = torch.ones(1024, 1024, device="cuda", dtype=torch.bool).triu(1)

    def loss():
        x = data
        for block in model:
            if "checkpoint" in changes:
                x = checkpoint(block, x, mask, use_reentrant=False)
            else:
                x = block(x, mask)
        return x.mean()

    return training(model, loss, dtype=None)


def lookup(changes):
    """Indexing a table with few distinct indices has a slow backward pass."""
    model = nn.ModuleDict({"table": nn.Embedding(64, 512), "head": nn.Linear(512, 512)}).cuda()
    ids = torch.randint(0, 4, (65536,), device="cuda")

    def loss():
        rows = model.table(ids) if "embedding" in changes else model.table.weight[ids]
        return model.head(rows).mean()

    return training(model, loss)


def running_sum(changes):
    """A scan over the outer dimension of a narrow tensor uses few threads."""
    data = torch.randn(262144, 64, device="cuda")
    weight = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)

    def step():
        weight @ weight
        if "inner" in changes:
            return data.t().contiguous().cumsum(1)
        return data.cumsum(0)

    return step


def graphed(changes):
    """A CUDA graph whose lines take unlike times."""
    rows = 8 if "small" in changes else 4096
    x, up, down = (
        torch.randn(*shape, device="cuda", dtype=torch.bfloat16) / 32
        for shape in ((rows, 1024), (1024, 4096), (4096, 1024))
    )
    table = torch.randn(65536, 1024, device="cuda", dtype=torch.bfloat16)
    ids = torch.randint(0, 65536, (rows, 4), device="cuda")

    def forward(x):
        for _ in range(12):
            normed = F.layer_norm(x, (1024,))
            wide = normed @ up
            wide = wide.float().softmax(-1).bfloat16()
            found = table[ids]
            x = x + found.mean(1)
            x = x + wide @ down
        return x

    for _ in range(3):
        forward(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        forward(x)
    return lambda kept=(x, up, down, table, ids): graph.replay()


def vision(changes):
    (name,) = changes - {"channels_last"}
    layout = torch.channels_last if "channels_last" in changes else torch.contiguous_format
    model = torchvision.models.get_model(name).cuda().to(memory_format=layout)
    images = torch.randn(128, 3, 224, 224, device="cuda").to(memory_format=layout)
    labels = torch.randint(0, 1000, (128,), device="cuda")
    return training(model, lambda: F.cross_entropy(model(images), labels))


def bert(changes):
    with torch.device("cuda"):
        size = 30528 if "pad" in changes else 30522
        model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=size))
    tokens = torch.randint(0, 30522, (48, 512), device="cuda")
    return training(model, lambda: model(tokens, labels=tokens).loss)


BUILDERS = (gpt2, resnet, llama, blocks, lookup, running_sum, graphed, vision, bert)
MODELS = {builder.__name__: builder for builder in BUILDERS}

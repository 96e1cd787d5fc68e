"""The reference workload gpt2_train, with the three changes that its reports advise."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel


def main() -> None:
    config = GPT2Config(
        use_cache=False,
        vocab_size=50304,  # tensor-cores-unused: padded from 50,257
        activation_function="gelu_pytorch_tanh",  # unfused-kernels: one kernel, and not eight
    )
    with torch.device("cuda"):
        model = GPT2LMHeadModel(config)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)  # unfused-kernels
    tokens = torch.randint(0, 50257, (8, 1024), device="cuda")
    for _ in range(60):
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

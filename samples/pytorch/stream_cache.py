"""Each transfer creates a stream, and leaves its buffer cached where no other stream can use it."""

import torch


def transfer(weights: torch.Tensor, stream: torch.cuda.Stream) -> None:
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        staged = weights.clone()  # the problem
        weights.copy_(staged.mul_(2).tanh_())
    torch.cuda.current_stream().wait_stream(stream)


def main() -> None:
    weights = torch.ones(1 << 26, device="cuda")  # 256 MiB
    for _ in range(1000):
        transfer(weights, torch.cuda.Stream())
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

"""memory_layout.py with channels_last."""

import torch


def main() -> None:
    layout = torch.channels_last
    model = torch.nn.Sequential(*(torch.nn.Conv2d(128, 128, 3, 1, 1, bias=False) for _ in range(4)))
    model.to("cuda", torch.bfloat16, memory_format=layout)  # type: ignore[call-overload]
    optimizer = torch.optim.SGD(model.parameters(), 1e-9)
    images = torch.randn(128, 128, 56, 56, device="cuda").to(torch.bfloat16, memory_format=layout)
    for _ in range(300):
        model(images).backward(images)
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

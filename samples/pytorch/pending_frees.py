"""The CPU runs far ahead of a slow stream, and each freed tensor must wait for that stream."""

import torch


def main() -> None:
    consumer = torch.cuda.Stream()
    state = torch.ones(1 << 26, device="cuda")
    for _ in range(48):
        batch = torch.ones(1 << 25, device="cuda")  # the problem
        consumer.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(consumer):
            state[: 1 << 25].add_(batch)
            torch.cuda._sleep(40_000_000)  # about 20 ms of other work
        batch.record_stream(consumer)
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

"""pageable_copy.py with pinned memory, copied on its own stream while the previous batch runs."""

import torch


def process(batch: torch.Tensor, state: torch.Tensor) -> None:
    for _ in range(40):
        state.add_(batch)


def main() -> None:
    source = torch.ones(16 << 20, pin_memory=True)
    state = torch.zeros(4, 16 << 20, device="cuda")
    batches = torch.empty(2, 16 << 20, device="cuda")
    used = [torch.cuda.Event(), torch.cuda.Event()]
    uploads = torch.cuda.Stream()
    for step in range(120):
        used[step % 2].synchronize()
        with torch.cuda.stream(uploads):
            batches[step % 2].copy_(source, non_blocking=True)
        torch.cuda.current_stream().wait_stream(uploads)
        process(batches[step % 2], state)
        used[step % 2].record()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

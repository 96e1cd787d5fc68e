"""launch_overhead.py with the recurrence captured once and replayed as a CUDA graph."""

import torch


def scan(inputs: torch.Tensor) -> torch.Tensor:
    state = torch.zeros_like(inputs[0])
    for row in inputs:
        state = torch.tanh(state * 0.9 + row)
    return state


def main() -> None:
    inputs = torch.ones(256, 1024, device="cuda")
    scan(inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        scan(inputs)
    for _ in range(300):
        graph.replay()
        torch.cuda.synchronize()


if __name__ == "__main__":
    main()

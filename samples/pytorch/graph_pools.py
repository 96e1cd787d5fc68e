"""CUDA graphs share a pool but are captured smallest first, so none can reuse earlier blocks."""

import torch


def main() -> None:
    rows = torch.ones(8192, 1 << 14, device="cuda")  # 512 MiB
    result = torch.zeros(1 << 14, device="cuda")
    pool = torch.cuda.graph_pool_handle()
    graphs = {}
    for size in range(1024, 8193, 1024):
        graphs[size] = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graphs[size], pool=pool):
            result.copy_(torch.tanh(rows[:size])[0])  # the problem
    for _ in range(200):
        for graph in graphs.values():
            graph.replay()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

"""graph_pools.py with the largest graph captured first."""

import torch


def main() -> None:
    rows = torch.ones(8192, 1 << 14, device="cuda")  # 512 MiB
    result = torch.zeros(1 << 14, device="cuda")
    pool = torch.cuda.graph_pool_handle()
    graphs = {}
    for size in range(8192, 0, -1024):
        graphs[size] = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graphs[size], pool=pool):
            result.copy_(torch.tanh(rows[:size])[0])
    for _ in range(200):
        for graph in graphs.values():
            graph.replay()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

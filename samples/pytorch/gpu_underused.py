"""A CUDA graph keeps the GPU busy with a batch of one, whose kernels use few SMs."""

import torch

BATCH = 1


@torch.no_grad()
def main() -> None:
    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).to("cuda", torch.bfloat16).eval()
    requests = torch.randn(BATCH, 64, 256, device="cuda", dtype=torch.bfloat16)
    graph = torch.cuda.CUDAGraph()
    for _ in range(3):
        model(requests)
    with torch.cuda.graph(graph):
        model(requests)  # the problem
    for _ in range(4000):
        graph.replay()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()

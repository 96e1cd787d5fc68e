// Reads a residual back after every short kernel. The wait at the end of a step costs little.
#include "../../../samples/cuda/check.cuh"

constexpr int blocks = 1 << 14;
constexpr int threads = 256;

__global__ void relax(float *data)
{
    data[blockIdx.x * threads + threadIdx.x] *= 0.5f;
}

__global__ void restart(float *data)
{
    data[blockIdx.x * threads + threadIdx.x] = 1;
}

int main()
{
    float *data = nullptr;
    float residual = 0;
    check(cudaMalloc(&data, blocks * threads * sizeof(float)));
    for (int step = 0; step < 600; step++) {
        for (int round = 0; round < 100; round++) {
            relax<<<blocks, threads>>>(data);
            check(cudaMemcpy(&residual, data, 4, cudaMemcpyDeviceToHost)); // the problem
        }
        restart<<<blocks, threads>>>(data);
        check(cudaDeviceSynchronize());
    }
    check(cudaFree(data));
}

// atomics.cu with each block's counts kept in shared memory, and added to the totals once.
#include "passes.cuh"

constexpr size_t count = 1 << 26;
constexpr int bins = 64;

__device__ int bin_of(size_t index)
{
    return (index * 2654435761u >> 7) % bins;
}

__global__ void histogram(int *totals)
{
    __shared__ int own[bins];
    if (threadIdx.x < bins)
        own[threadIdx.x] = 0;
    __syncthreads();
    for (size_t index = blockIdx.x * blockDim.x + threadIdx.x; index < count;
         index += gridDim.x * blockDim.x)
        atomicAdd(&own[bin_of(index)], 1);
    __syncthreads();
    if (threadIdx.x < bins)
        atomicAdd(&totals[threadIdx.x], own[threadIdx.x]);
}

int main()
{
    int *totals = zeros<int>(bins);
    for (passes loop; loop.goes_on();)
        histogram<<<1024, 256>>>(totals);
}

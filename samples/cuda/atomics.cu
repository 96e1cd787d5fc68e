// Some 67 million atomics queue up at 64 addresses.
#include "passes.cuh"

constexpr size_t count = 1 << 26;
constexpr int bins = 64;

__device__ int bin_of(size_t index)
{
    return (index * 2654435761u >> 7) % bins;
}

__global__ void histogram(int *totals)
{
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    atomicAdd(&totals[bin_of(index)], 1); // the atomic
}

int main()
{
    int *totals = zeros<int>(bins);
    for (passes loop; loop.goes_on();)
        histogram<<<count / 256, 256>>>(totals); // the problem
}

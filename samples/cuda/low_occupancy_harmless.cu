// Few warps fit on an SM, but each has enough independent work to keep the arithmetic units busy.
#include "passes.cuh"

constexpr size_t count = 1 << 20;
constexpr int chains = 8;

__global__ void iterate(float *values, int rounds)
{
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    float chain[chains];
    for (int at = 0; at < chains; at++)
        chain[at] = values[index] + at;
#pragma unroll 16
    for (int round = 0; round < rounds; round++) {
        for (int at = 0; at < chains; at++)
            chain[at] = chain[at] * 0.5f + 1;
    }
    float sum = 0;
    for (int at = 0; at < chains; at++)
        sum += chain[at];
    values[index] = sum;
}

int main()
{
    float *values = zeros<float>(count);
    for (passes loop; loop.goes_on();)
        iterate<<<count / 128, 128, 48 << 10>>>(values, 2048);
}

// Launch bounds for full occupancy leave 32 registers for 48 live values.
#include "passes.cuh"

constexpr size_t count = 1 << 20;
constexpr int cells = 48;

__global__ void __launch_bounds__(1024, 2) relax(float *values, int rounds)
{
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    float cell[cells];
#pragma unroll
    for (int at = 0; at < cells; at++)
        cell[at] = values[index] + at;
#pragma unroll 1
    for (int round = 0; round < rounds; round++) {
#pragma unroll
        for (int at = 0; at < cells; at++)
            cell[at] = 0.5f * cell[at] + cell[(at + 7) % cells];
    }
    float sum = 0;
#pragma unroll
    for (int at = 0; at < cells; at++)
        sum += cell[at];
    values[index] = sum * 1e-30f;
}

int main()
{
    float *values = zeros<float>(count);
    for (passes loop; loop.goes_on();)
        relax<<<count / 256, 256>>>(values, 128); // the problem
}

// Each bin makes its own pass over 512 MiB, so the data has left the cache before the next pass.
#include "passes.cuh"

constexpr size_t count = 1 << 25;
constexpr int bins = 8;
constexpr int blocks = 1024;

__global__ void count_above(const float4 *values, int *totals)
{
    size_t first = blockIdx.x * blockDim.x + threadIdx.x;
    size_t stride = gridDim.x * blockDim.x;
#pragma unroll 1
    for (int bin = 0; bin < bins; bin++) {
        int total = 0;
        for (size_t index = first; index < count; index += stride) {
            float4 value = values[index];
            total += (value.x > bin) + (value.y > bin) + (value.z > bin) + (value.w > bin);
        }
        totals[bin * stride + first] = total;
    }
}

int main()
{
    float4 *values = zeros<float4>(count);
    int *totals = zeros<int>(bins * blocks * 256);
    for (passes loop; loop.goes_on();)
        count_above<<<blocks, 256>>>(values, totals); // the problem
}

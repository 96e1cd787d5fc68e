// cache_locality.cu with the loops swapped: one pass serves every bin.
#include "passes.cuh"

constexpr size_t count = 1 << 25;
constexpr int bins = 8;
constexpr int blocks = 1024;

__global__ void count_above(const float4 *values, int *totals)
{
    size_t first = blockIdx.x * blockDim.x + threadIdx.x;
    size_t stride = gridDim.x * blockDim.x;
    int total[bins] = {};
    for (size_t index = first; index < count; index += stride) {
        float4 value = values[index];
        for (int bin = 0; bin < bins; bin++)
            total[bin] += (value.x > bin) + (value.y > bin) + (value.z > bin) + (value.w > bin);
    }
    for (int bin = 0; bin < bins; bin++)
        totals[bin * stride + first] = total[bin];
}

int main()
{
    float4 *values = zeros<float4>(count);
    int *totals = zeros<int>(bins * blocks * 256);
    for (passes loop; loop.goes_on();)
        count_above<<<blocks, 256>>>(values, totals);
}

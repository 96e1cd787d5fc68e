// Most threads skip a branch, but the kernel is DRAM-bound, so the divergence costs nothing.
#include "passes.cuh"

constexpr size_t count = 1 << 25;

__global__ void mark(float4 *values)
{
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    float4 value = values[index];
    if (threadIdx.x % 32 == 0) {
        for (int round = 0; round < 32; round++)
            value.x = value.x * value.x * 0.25f + value.y;
    }
    value.w += 1;
    values[index] = value;
}

int main()
{
    float4 *values = zeros<float4>(count);
    for (passes loop; loop.goes_on();)
        mark<<<count / 256, 256>>>(values);
}

// dram_saturation.cu in one kernel.
#include "passes.cuh"

constexpr size_t count = 1 << 24;

__global__ void fused(const float4 *from, float4 *to)
{
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    float4 v = from[index];
    to[index] = make_float4(fmaxf(3 * v.x + 1, 0), fmaxf(3 * v.y + 1, 0), fmaxf(3 * v.z + 1, 0),
                            fmaxf(3 * v.w + 1, 0));
}

int main()
{
    float4 *input = zeros<float4>(count);
    float4 *output = zeros<float4>(count);
    for (passes loop; loop.goes_on();)
        fused<<<count / 256, 256>>>(input, output);
}

// Two kernels in a row at peak DRAM bandwidth. They share no data, so fusing them saves nothing.
#include "passes.cuh"

constexpr size_t count = 1 << 24;

__global__ void scale(const float4 *from, float4 *to)
{
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    float4 v = from[index];
    to[index] = make_float4(3 * v.x, 3 * v.y, 3 * v.z, 3 * v.w);
}

__global__ void shift(const float4 *from, float4 *to)
{
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    float4 v = from[index];
    to[index] = make_float4(v.x + 1, v.y + 1, v.z + 1, v.w + 1);
}

int main()
{
    float4 *one = zeros<float4>(count);
    float4 *scaled = zeros<float4>(count);
    float4 *other = zeros<float4>(count);
    float4 *shifted = zeros<float4>(count);
    for (passes loop; loop.goes_on();) {
        scale<<<count / 256, 256>>>(one, scaled);
        shift<<<count / 256, 256>>>(other, shifted);
    }
}

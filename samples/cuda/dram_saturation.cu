// Three kernels pass 256 MiB to one another through DRAM, each at peak DRAM bandwidth.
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

__global__ void clamp(const float4 *from, float4 *to)
{
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    float4 v = from[index];
    to[index] = make_float4(fmaxf(v.x, 0), fmaxf(v.y, 0), fmaxf(v.z, 0), fmaxf(v.w, 0));
}

int main()
{
    float4 *input = zeros<float4>(count);
    float4 *scaled = zeros<float4>(count);
    float4 *shifted = zeros<float4>(count);
    float4 *output = zeros<float4>(count);
    for (passes loop; loop.goes_on();) {
        scale<<<count / 256, 256>>>(input, scaled);
        shift<<<count / 256, 256>>>(scaled, shifted); // the problem
        clamp<<<count / 256, 256>>>(shifted, output);
    }
}

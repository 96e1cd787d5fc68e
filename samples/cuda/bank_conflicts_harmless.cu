// Shared memory limits this kernel. Its wide reads take four wavefronts each, with no conflict.
#include "passes.cuh"

constexpr size_t count = 1 << 22;

__global__ void smooth(const float4 *from, float *to)
{
    __shared__ float4 window[256];
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    window[threadIdx.x] = from[index];
    __syncthreads();
    float sum = 0;
    for (int offset = 0; offset < 64; offset++) {
        float4 value = window[(threadIdx.x + offset) % 256];
        sum += value.x * value.y + value.z * value.w;
    }
    to[index] = sum;
}

int main()
{
    float4 *from = zeros<float4>(count);
    float *to = zeros<float>(count);
    for (passes loop; loop.goes_on();)
        smooth<<<count / 256, 256>>>(from, to);
}

// Wide accesses take many sectors per request, and broadcasts use little of one. Both are fine.
#include "passes.cuh"

constexpr int side = 8192;
constexpr int terms = 16;

__global__ void scale(const float4 *from, const float *factors, float4 *to)
{
    size_t index = blockIdx.y * (side / 4) + blockIdx.x * blockDim.x + threadIdx.x;
    float factor = 0;
    for (int term = 0; term < terms; term++)
        factor += factors[term * side + blockIdx.y];
    float4 value = from[index];
    to[index] = make_float4(value.x * factor, value.y * factor, value.z * factor, value.w * factor);
}

int main()
{
    float4 *from = zeros<float4>(side * side / 4);
    float4 *to = zeros<float4>(side * side / 4);
    float *factors = zeros<float>(terms * side);
    for (passes loop; loop.goes_on();)
        scale<<<dim3(side / 4 / 256, side), 256>>>(from, factors, to);
}

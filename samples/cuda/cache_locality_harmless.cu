// A streaming kernel has no cache hits, and needs none.
#include "passes.cuh"

constexpr size_t count = 1 << 26;

__global__ void add(const float *left, const float *right, float *sum)
{
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    sum[index] = left[index] + right[index];
}

int main()
{
    float *left = zeros<float>(count);
    float *right = zeros<float>(count);
    float *sum = zeros<float>(count);
    for (passes loop; loop.goes_on();)
        add<<<count / 256, 256>>>(left, right, sum);
}

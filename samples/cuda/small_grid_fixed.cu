// small_grid.cu with enough blocks for every SM.
#include "passes.cuh"

constexpr size_t count = 1 << 24;

__global__ void square(float *values)
{
    for (size_t index = blockIdx.x * blockDim.x + threadIdx.x; index < count;
         index += gridDim.x * blockDim.x)
        values[index] *= values[index];
}

int main()
{
    float *values = zeros<float>(count);
    for (passes loop; loop.goes_on();)
        square<<<4096, 1024>>>(values);
}

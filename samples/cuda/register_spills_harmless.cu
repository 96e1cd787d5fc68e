// sin() reserves local memory for huge arguments, but never touches that memory here.
#include "passes.cuh"

constexpr size_t count = 1 << 25;

__global__ void wave(double *values)
{
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    values[index] = sin(values[index] + 1);
}

int main()
{
    double *values = zeros<double>(count);
    for (passes loop; loop.goes_on();)
        wave<<<count / 256, 256>>>(values);
}

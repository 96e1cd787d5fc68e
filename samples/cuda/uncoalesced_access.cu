// Neighbouring threads walk down a column, so each thread touches a different sector.
#include "passes.cuh"

constexpr int side = 8192;

__global__ void scale(const float *from, float *to)
{
    size_t row = blockIdx.x * blockDim.x + threadIdx.x;
    size_t column = blockIdx.y;
    to[row * side + column] = 2 * from[row * side + column];
}

int main()
{
    float *from = zeros<float>(side * side);
    float *to = zeros<float>(side * side);
    for (passes loop; loop.goes_on();)
        scale<<<dim3(side / 256, side), 256>>>(from, to); // the problem
}

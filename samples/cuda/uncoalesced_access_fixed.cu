// uncoalesced_access.cu with neighbouring threads along a row.
#include "passes.cuh"

constexpr int side = 8192;

__global__ void scale(const float *from, float *to)
{
    size_t row = blockIdx.y;
    size_t column = blockIdx.x * blockDim.x + threadIdx.x;
    to[row * side + column] = 2 * from[row * side + column];
}

int main()
{
    float *from = zeros<float>(side * side);
    float *to = zeros<float>(side * side);
    for (passes loop; loop.goes_on();)
        scale<<<dim3(side / 256, side), 256>>>(from, to);
}

// A column of a 32 by 32 tile lies in one bank, so a warp needs 32 wavefronts to read it.
#include "passes.cuh"

constexpr int side = 8192;

__global__ void transpose(const float *from, float *to)
{
    __shared__ float tile[32][32];
    size_t left = blockIdx.x * 32;
    size_t top = blockIdx.y * 32;
    for (int step = 0; step < 32; step += 8)
        tile[threadIdx.y + step][threadIdx.x] =
            from[(top + threadIdx.y + step) * side + left + threadIdx.x];
    __syncthreads();
    for (int step = 0; step < 32; step += 8)
        to[(left + threadIdx.y + step) * side + top + threadIdx.x] =
            tile[threadIdx.x][threadIdx.y + step];
}

int main()
{
    float *from = zeros<float>(side * side);
    float *to = zeros<float>(side * side);
    for (passes loop; loop.goes_on();)
        transpose<<<dim3(side / 32, side / 32), dim3(32, 8)>>>(from, to); // the problem
}

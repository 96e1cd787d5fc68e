// Neighbouring threads take four different branches, and a warp runs each branch in turn.
#include "passes.cuh"

constexpr size_t count = 1 << 22;
constexpr int rounds = 256;

__global__ void evolve(float *values)
{
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    float value = values[index];
    int kind = threadIdx.x % 4;
    for (int turn = 0; turn < 4; turn++) {
        if (kind != turn)
            continue;
#pragma unroll 32
        for (int round = 0; round < rounds; round++)
            value = value * value * 0.25f + turn;
    }
    values[index] = fminf(value, 1);
}

int main()
{
    float *values = zeros<float>(count);
    for (passes loop; loop.goes_on();)
        evolve<<<count / 256, 256>>>(values); // the problem
}

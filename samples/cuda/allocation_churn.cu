// A scratch buffer is allocated and freed for every frame.
#include "check.cuh"

constexpr int pixels = 1 << 25;

__global__ void shade(float *scratch, int frame)
{
    int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    scratch[pixel] = __sinf(pixel * 0.001f + frame);
}

int main()
{
    for (int frame = 0; frame < 2000; frame++) {
        float *scratch = nullptr;
        check(cudaMalloc(&scratch, pixels * sizeof(float))); // the problem
        shade<<<pixels / 256, 256>>>(scratch, frame);
        check(cudaFree(scratch));
    }
    check(cudaDeviceSynchronize());
}

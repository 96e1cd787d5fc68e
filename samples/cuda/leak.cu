// Each frame's histogram gets a buffer of its own, which is never freed.
#include "check.cuh"

constexpr int pixels = 1 << 26;
constexpr int bins = 1 << 20;

__global__ void shade(float *image, float *histogram, int frame)
{
    int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    image[pixel] = __sinf(pixel * 0.001f + frame);
    histogram[pixel % bins] = image[pixel];
}

int main()
{
    float *image = nullptr;
    check(cudaMalloc(&image, pixels * sizeof(float)));
    for (int frame = 0; frame < 300; frame++) {
        float *histogram = nullptr;
        check(cudaMalloc(&histogram, bins * sizeof(float))); // the problem
        for (int pass = 0; pass < 20; pass++)
            shade<<<pixels / 256, 256>>>(image, histogram, frame);
        check(cudaDeviceSynchronize());
    }
}

// leak.cu with one histogram buffer that all frames reuse.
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
    float *histogram = nullptr;
    check(cudaMalloc(&histogram, bins * sizeof(float)));
    for (int frame = 0; frame < 300; frame++) {
        for (int pass = 0; pass < 20; pass++)
            shade<<<pixels / 256, 256>>>(image, histogram, frame);
        check(cudaDeviceSynchronize());
    }
}

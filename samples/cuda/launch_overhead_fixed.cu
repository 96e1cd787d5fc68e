// launch_overhead.cu with one launch for the whole matrix.
#include "check.cuh"

constexpr int rows = 1024;
constexpr int columns = 256;

__global__ void scale(float *matrix, float factor)
{
    matrix[blockIdx.x * columns + threadIdx.x] *= factor;
}

int main()
{
    float *matrix = nullptr;
    check(cudaMalloc(&matrix, rows * columns * sizeof(float)));
    for (int pass = 0; pass < 600; pass++) {
        scale<<<rows, columns>>>(matrix, 0.5f);
        check(cudaDeviceSynchronize());
    }
    check(cudaFree(matrix));
}

// A matrix is scaled one row at a time, with a launch for each row.
#include "check.cuh"

constexpr int rows = 1024;
constexpr int columns = 256;

__global__ void scale_row(float *row, float factor)
{
    row[threadIdx.x] *= factor;
}

int main()
{
    float *matrix = nullptr;
    check(cudaMalloc(&matrix, rows * columns * sizeof(float)));
    for (int pass = 0; pass < 600; pass++) {
        for (int row = 0; row < rows; row++)
            scale_row<<<1, columns>>>(matrix + row * columns, 0.5f); // the problem
        check(cudaDeviceSynchronize());
    }
    check(cudaFree(matrix));
}

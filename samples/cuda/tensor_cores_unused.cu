// cuBLAS runs this matmul in full FP32, which the Tensor Cores cannot do.
#include <cublas_v2.h>

#include "passes.cuh"

constexpr int side = 4096;

int main()
{
    float *left = zeros<float>(side * side);
    float *right = zeros<float>(side * side);
    float *product = zeros<float>(side * side);
    const float one = 1;
    const float zero = 0;
    const cublasOperation_t as_is = CUBLAS_OP_N;
    cublasHandle_t blas = nullptr;
    if (cublasCreate(&blas) != CUBLAS_STATUS_SUCCESS)
        return 1;
    for (passes loop; loop.goes_on();)
        cublasSgemm(blas, as_is, as_is, side, side, side, // the problem
                    &one, left, side, right, side, &zero, product, side);
}

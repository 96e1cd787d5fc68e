/* A stand-in for cuBLAS's matmuls. With STANDIN_GEMM=NAME each launches a kernel of that name on
 * the default stream, always with the same grid, as cuBLAS's persistent kernels do. */
#include <cuda_runtime_api.h>
#include <stdlib.h>

void __cudaRegisterFunction(void **module, const char *stub, char *symbol, const char *name);

static int multiply(void)
{
    static const char *name;
    if (!name && (name = getenv("STANDIN_GEMM")))
        __cudaRegisterFunction(NULL, name, NULL, name);
    return name ? cudaLaunchKernel(name, (dim3){100, 1, 1}, (dim3){256, 1, 1}, NULL, 0, NULL) : 0;
}

#define MATMUL(function) int function(void) __attribute__((alias("multiply")));

MATMUL(cublasSgemm_v2)
MATMUL(cublasSgemmStridedBatched)
MATMUL(cublasGemmEx)
MATMUL(cublasGemmStridedBatchedEx)
MATMUL(cublasLtMatmul)

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                   void *d, void *preference, int wanted, void *algorithms,
                                   int *found)
{
    *found = 1;
    return 0;
}

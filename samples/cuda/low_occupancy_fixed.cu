// low_occupancy.cu with only the shared memory that the kernel uses.
#include "passes.cuh"

constexpr size_t count = 1 << 25;
constexpr int threads = 128;

__global__ void mirror(const float *from, float *to)
{
    extern __shared__ float staged[];
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    staged[threadIdx.x] = from[index];
    __syncthreads();
    to[index] = staged[threads - 1 - threadIdx.x];
}

int main()
{
    float *from = zeros<float>(count);
    float *to = zeros<float>(count);
    for (passes loop; loop.goes_on();)
        mirror<<<count / threads, threads, threads * sizeof(float)>>>(from, to);
}

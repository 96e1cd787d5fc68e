// Prints how often a kernel ran, by a count in host memory, which no profiler can put back.
// With a number of milliseconds, it waits that long before it ends.
#include <thread>

#include "../../../samples/cuda/passes.cuh"

__global__ void count(float *values, int *runs)
{
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    values[index] += 1;
    if (index == 0)
        ++*runs;
}

int main(int words, char **word)
{
    float *values = zeros<float>(1 << 26);
    int *runs = nullptr;
    check(cudaMallocHost(&runs, sizeof *runs));
    *runs = 0;
    for (int launch = 0; launch < 20; launch++)
        count<<<(1 << 26) / 256, 256>>>(values, runs);
    check(cudaDeviceSynchronize());
    printf("%d\n", *runs);
    std::this_thread::sleep_for(std::chrono::milliseconds(words > 1 ? atoi(word[1]) : 0));
}

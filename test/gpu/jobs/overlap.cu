// Two streams whose kernels should run side by side. Prints the milliseconds that each pattern
// took.
#include <chrono>
#include <cstdio>

#include "../../../samples/cuda/check.cuh"

__device__ unsigned long long now_ns()
{
    unsigned long long ns;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(ns));
    return ns;
}

// Ends early if the flag is set.
__global__ void hold(unsigned long long ns, volatile int *flag)
{
    for (unsigned long long start = now_ns(); now_ns() - start < ns && !*flag;)
        continue;
}

__global__ void set(int *flag)
{
    *flag = 1;
}

template <typename Launches> void show(const char *name, int *flags, Launches launches)
{
    check(cudaMemset(flags, 0, 2 * sizeof *flags));
    check(cudaDeviceSynchronize());
    auto start = std::chrono::steady_clock::now();
    launches();
    check(cudaDeviceSynchronize());
    std::chrono::duration<double, std::milli> spent = std::chrono::steady_clock::now() - start;
    printf("%s %.2f\n", name, spent.count());
}

int main()
{
    cudaStream_t one, other;
    int *flags = nullptr;
    check(cudaMalloc(&flags, 2 * sizeof *flags));
    check(cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking));
    check(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
    show("warm_up", flags, [&] {
        set<<<1, 1, 0, one>>>(flags);
        hold<<<1, 1, 0, other>>>(1, flags);
    });
    show("in_turn", flags, [&] {
        for (int round = 0; round < 100; round++) {
            hold<<<1, 1, 0, one>>>(1000000, flags);
            hold<<<1, 1, 0, other>>>(1000000, flags);
        }
    });
    // As a collective runs beside several products.
    show("long_beside_short", flags, [&] {
        for (int round = 0; round < 10; round++) {
            hold<<<1, 1, 0, one>>>(10000000, flags);
            for (int part = 0; part < 20; part++)
                hold<<<1, 1, 0, other>>>(500000, flags);
        }
    });
    // The first kernel waits for the last, or else for a second.
    show("waits_for_other", flags, [&] {
        hold<<<1, 1, 0, one>>>(1000000000, flags + 1);
        for (int part = 0; part < 20; part++)
            hold<<<1, 1, 0, other>>>(500000, flags);
        set<<<1, 1, 0, other>>>(flags + 1);
    });
}

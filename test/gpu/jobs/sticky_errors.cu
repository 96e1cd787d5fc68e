// sticky_errors CAUSE [reset]: one launch among many ends the context. With `reset`, the device is
// reset first, while marks are in use.
#include <cstdio>
#include <cstring>

__global__ void before(int *value)
{
    *value += 1;
}
__global__ void after(int *value)
{
    *value -= 1;
}

__device__ __noinline__ int descend(volatile int *value, int depth)
{
    volatile int frame[64];
    frame[depth % 64] = *value;
    return depth ? descend(frame, depth - 1) + frame[*value % 64] : 0;
}

__global__ void faulty(int *value, int cause)
{
    switch (cause) {
    case 0:
        *reinterpret_cast<int *>(sizeof(int)) = 1;
        break;
    case 1:
        *reinterpret_cast<int *>(reinterpret_cast<char *>(value) + 1) = 1;
        break;
    case 2:
        __trap();
    case 3:
        *value = descend(value, 1 << 20);
        break;
    case 4:
        reinterpret_cast<void (*)(int *)>(reinterpret_cast<char *>(value) + 2)(value);
    }
}

static int *run(void (*kernel)(int *), int *value)
{
    if (!value)
        cudaMalloc(&value, 256);
    for (int launch = 0; launch < 20; launch++)
        kernel<<<1, 1>>>(value);
    return value;
}

int main(int count, char **arguments)
{
    const char *causes[] = {"address", "alignment", "trap", "recursion", "call"};
    int cause = 0;
    while (strcmp(causes[cause], arguments[1]) != 0)
        cause++;
    if (count > 2) {
        run(before, nullptr);
        cudaDeviceReset();
    }
    int *value = run(before, run(after, nullptr));
    faulty<<<1, 1>>>(value, cause); // faults
    run(after, value);
    printf("%d\n", cudaDeviceSynchronize());
    return 1;
}

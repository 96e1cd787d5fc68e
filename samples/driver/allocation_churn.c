/* A scratch buffer is allocated and freed for every frame, through the driver API.
 *
 * This is the sample for machines with neither PyTorch nor nvcc. It needs only a CUDA driver, real
 * or stand-in, and loads the driver itself. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    FRAMES = 2000,
    SCRATCH_BYTES = 64 << 20,
};

static void *need(void *found)
{
    if (!found) {
        fprintf(stderr, "no CUDA driver: %s\n", dlerror());
        exit(1);
    }
    return found;
}

static void check(int result)
{
    if (result != 0) {
        fprintf(stderr, "CUDA error %d\n", result);
        exit(1);
    }
}

int main(void)
{
    void *driver = need(dlopen("libcuda.so.1", RTLD_NOW));
    int (*init)(unsigned) = need(dlsym(driver, "cuInit"));
    int (*retain_context)(void **, int) = need(dlsym(driver, "cuDevicePrimaryCtxRetain"));
    int (*set_context)(void *) = need(dlsym(driver, "cuCtxSetCurrent"));
    int (*allocate)(uint64_t *, size_t) = need(dlsym(driver, "cuMemAlloc_v2"));
    int (*fill)(uint64_t, unsigned char, size_t, void *) = need(dlsym(driver, "cuMemsetD8Async"));
    int (*release)(uint64_t) = need(dlsym(driver, "cuMemFree_v2"));

    void *context = NULL;
    check(init(0));
    check(retain_context(&context, 0));
    check(set_context(context));
    for (int frame = 0; frame < FRAMES; frame++) {
        uint64_t scratch = 0;
        check(allocate(&scratch, SCRATCH_BYTES)); // the problem
        check(fill(scratch, (unsigned char)frame, SCRATCH_BYTES, NULL));
        check(release(scratch));
    }
    return 0;
}

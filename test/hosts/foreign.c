/* A library that takes device memory without PyTorch. The tests give it other libraries' names. It
 * needs only a driver, real or stand-in. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

/* 0 if the driver refuses. */
uint64_t take(size_t bytes)
{
    int (*allocate)(uint64_t *, size_t) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2");
    uint64_t address = 0;
    return allocate(&address, bytes) ? 0 : address;
}

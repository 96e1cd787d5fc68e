/* Another CUDA interposer, of the kind that enforces a quota: it hooks an export and dlsym, and
 * prints how many allocations it saw. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "libkernalin/symbols.h"
#include "test/standin/cuda.h"

static int seen;

static void *libc_dlsym(void *handle, const char *name)
{
    void *(*lookup)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", KL_FIRST_GLIBC);
    void *volatile symbol = lookup(handle, name); /* volatile: no tail call */
    return symbol;
}

static int counted_alloc(uint64_t *address, size_t bytes)
{
    __typeof__(&cuMemAlloc_v2) next = libc_dlsym(RTLD_NEXT, "cuMemAlloc_v2");
    seen++;
    return next(address, bytes);
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes)
{
    return counted_alloc(address, bytes);
}

void *dlsym(void *handle, const char *name)
{
    void *(*next)(void *, const char *) = libc_dlsym(RTLD_NEXT, "dlsym");
    return strcmp(name, "cuMemAlloc_v2") == 0 ? (void *)counted_alloc : next(handle, name);
}

static __attribute__((destructor)) void print_count(void)
{
    printf("interposer saw %d\n", seen);
}

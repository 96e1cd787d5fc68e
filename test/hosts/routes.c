/* routes ROUTE FORM: one launch and one allocation, reached by the given route (linked, dlsym, proc
 * or proc_v2) in the given form (legacy or per_thread). Fails if the driver or the caller sees
 * anything that it would not see without the recorder. */
#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/standin/cuda.h"

#define REQUIRE(condition) ((condition) ? (void)0 : (puts(#condition), exit(1)))

static void *resolve(const char *route, const char *api, int version, bool per_thread)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = NULL;
    uint64_t flags = per_thread ? KL_CU_PROC_PER_THREAD : 0;
    if (strcmp(route, "proc") == 0) {
        __typeof__(&cuGetProcAddress) lookup = dlsym(driver, "cuGetProcAddress");
        REQUIRE(lookup(api, &function, version, flags) == 0);
        return function;
    }
    /* As the runtime does: an empty name first, and then the resolver through itself. */
    __typeof__(&cuGetProcAddress_v2) lookup = dlsym(driver, "cuGetProcAddress_v2");
    int status = 0;
    REQUIRE(lookup("", &function, 0, 0, &status) == 0 && status != 0 && !function);
    REQUIRE(lookup("cuGetProcAddress", (void **)&lookup, 12000, 0, NULL) == 0);
    REQUIRE(lookup(api, &function, version, flags, &status) == 0 && status == 0);
    return function;
}

int main(int count, char **arguments)
{
    REQUIRE(count == 3);
    const char *route = arguments[1];
    bool per_thread = strcmp(arguments[2], "per_thread") == 0;
    __typeof__(&cuLaunchKernel) launch = per_thread ? cuLaunchKernel_ptsz : cuLaunchKernel;
    __typeof__(&cuMemAlloc_v2) allocate = cuMemAlloc_v2;
    if (strcmp(route, "dlsym") == 0) {
        void *driver = dlopen("libcuda.so.1", RTLD_NOW);
        launch = dlsym(driver, per_thread ? "cuLaunchKernel_ptsz" : "cuLaunchKernel");
        allocate = dlsym(driver, "cuMemAlloc_v2");
        REQUIRE(!dlerror() && allocate == dlsym(driver, "cuMemAlloc_v2"));
    } else if (strcmp(route, "linked") != 0) {
        launch = resolve(route, "cuLaunchKernel", per_thread ? 7000 : 4000, per_thread);
        allocate = resolve(route, "cuMemAlloc", 12080, per_thread);
    }

    void *kernel = NULL;
    uint64_t address = 0;
    cuModuleGetFunction(&kernel, NULL, "_ZN4demo5scaleIfEEvPT_i");
    errno = ENOTTY;
    REQUIRE(allocate(&address, 4097) == 0 && address && errno == ENOTTY); /* allocation */
    int result =
        launch(kernel, 2, 3, 4, 5, 6, 7, 8, NULL, (void **)0x90, (void **)0xa0); /* launch */
    REQUIRE(result == 0 && errno == ENOTTY);
    uint64_t expected[] = {(uintptr_t)kernel, 2, 3, 4, 5, 6, 7, 8, per_thread ? 2 : 0, 0x90, 0xa0};
    REQUIRE(memcmp(standin_last_arguments(), expected, sizeof expected) == 0);
    result = launch(kernel, 1, 1, 1, 2048, 1, 1, 0, NULL, NULL, NULL);
    REQUIRE(result == CUDA_ERROR_INVALID_VALUE && errno == EDOM);
    return 0;
}

/* Launches that do not compress, to wrap a ring quickly. For Python hosts, through ctypes. */
#include "libkernalin/format/hash.h"
#include "test/standin/cuda.h"

void make_noise(long count)
{
    static uint64_t state;
    static void *kernel;
    if (!kernel)
        cuModuleGetFunction(&kernel, NULL, "noise");
    while (count--) {
        uint64_t shape = state = kl_hash_mix(state, 1);
        uint64_t stream = state = kl_hash_mix(state, 2);
        cuLaunchKernel(kernel, (uint32_t)shape, (uint16_t)(shape >> 32), (uint16_t)(shape >> 48),
                       32, 1, 1, (uint32_t)(shape * 31 >> 20), (void *)stream, NULL, NULL);
    }
}

#include "injector/nccl/originals.h"

#include <dlfcn.h>
#include <errno.h>

#include "libkernalin/host.h"
#include "libkernalin/symbols.h"

/* As the loader would: the global scope, then what the caller's own library links. A caller that
 * links no NCCL got our function from dlsym. */
static __attribute__((cold, noinline)) void *look_up(const char *symbol, const void *caller)
{
    KL_DEFER_CANCELLATION();
    int saved_errno = errno;
    struct dl_phdr_info module;
    void *function = kl_symbol_in(RTLD_NEXT, symbol);
    if (!function && kl_module_of(caller, &module) && *module.dlpi_name)
        function = kl_symbol_in_loaded(module.dlpi_name, symbol);
    if (!function)
        function = kl_symbol_behind(KL_NCCL_LIBRARY, symbol);
    errno = saved_errno;
    return function;
}

void *kl_nccl_original(struct kl_nccl_original *original, const void *caller)
{
    unsigned count = atomic_load(&original->count);
    for (unsigned index = 0; index < count && index < KL_NCCL_CALLERS; index++) {
        if (atomic_load_explicit(&original->known[index].caller, memory_order_acquire) == caller)
            return original->known[index].function;
    }
    void *function = look_up(original->symbol, caller);
    unsigned index =
        function && count < KL_NCCL_CALLERS ? atomic_fetch_add(&original->count, 1) : UINT32_MAX;
    if (index < KL_NCCL_CALLERS) {
        original->known[index].function = function;
        atomic_store_explicit(&original->known[index].caller, caller, memory_order_release);
    }
    return function;
}

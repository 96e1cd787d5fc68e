/* Not every client subscribes, and a second one's callbacks silently replace the first one's. So
 * each call that can begin a session is caught. */
#include "injector/cupti/clients.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>

#include "injector/export.h"
#include "libkernalin/sampling/counters/perfmon_owner.h"
#include "libkernalin/sampling/nvml/sampler.h"
#include "libkernalin/sampling/timeline/timeline.h"
#include "libkernalin/symbols.h"

enum {
    NOT_INITIALIZED = 15
};

// clang-format off
#define CLAIMS(X) \
    X(cuptiSubscribe) X(cuptiSubscribe_v2) \
    X(cuptiActivityRegisterCallbacks) X(cuptiActivityRegisterCallbacks_v2) \
    X(cuptiActivityRegisterTimestampCallback) X(cuptiActivityEnable) X(cuptiActivityEnableContext) \
    X(cuptiProfilerInitialize) X(cuptiFinalize)
// clang-format on

/* None takes more than four words. */
typedef int claim(uint64_t, uint64_t, uint64_t, uint64_t);

/* A process may hold two releases of CUPTI, and each caller is to reach the one that it links. */
static claim *definition_for(const void *caller, const char *name)
{
    struct dl_phdr_info module;
    void *linked = kl_module_of(caller, &module) && strchr(module.dlpi_name, '/')
                       ? kl_symbol_in_loaded(module.dlpi_name, name)
                       : NULL;
    return linked ? linked : kl_symbol_behind(NULL, name);
}

static void yield(void)
{
    kl_perfmon_yield();
    kl_timeline_yield();
}

static int yield_and_forward(const void *caller, const char *name, const uint64_t word[4])
{
    int saved_errno = errno;
    claim *real = definition_for(caller, name);
    yield();
    kl_sampler_pause();
    errno = saved_errno;
    int result = real ? real(word[0], word[1], word[2], word[3]) : NOT_INITIALIZED;
    kl_sampler_resume();
    return result;
}

#define INTERPOSE(name)                                                                         \
    KL_EXPORT claim name;                                                                       \
    int name(uint64_t a, uint64_t b, uint64_t c, uint64_t d)                                    \
    {                                                                                           \
        return yield_and_forward(__builtin_return_address(0), #name, (uint64_t[]){a, b, c, d}); \
    }
CLAIMS(INTERPOSE)

#define NAME(name) #name,

void kl_cupti_note_lookup(const char *name)
{
    static const char *const names[] = {CLAIMS(NAME)};
    if (!name || strncmp(name, "cupti", 5) != 0)
        return;
    for (size_t index = 0; index < sizeof names / sizeof *names; index++) {
        if (strcmp(name, names[index]) != 0)
            continue;
        yield();
        kl_sampler_pause();
        kl_sampler_resume();
    }
}

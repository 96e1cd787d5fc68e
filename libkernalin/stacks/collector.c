/* The collector's state lies in the interpreter's, at an offset that moves even between patch
 * releases. So it is found by its shape: three generations, a pointer to the first, a permanent
 * generation, statistics, the flag, and the list that Python shows as gc.garbage. */
#include "libkernalin/stacks/collector.h"

#include <dlfcn.h>
#include <stdint.h>

#include "libkernalin/host.h"
#include "libkernalin/stacks/python_layout.h"
#include "libkernalin/symbols.h"

enum {
    /* Each is less than the interpreter's state, before 3.11 and from then on. */
    HEAP_STATE_WORDS = 500,
    STATIC_STATE_WORDS = 1500,
    GENERATIONS_WORDS = 3 * 3,
    /* From the pointer to the first generation: itself, the permanent one, and the statistics. */
    FLAG_WORDS = 1 + 3 + 3 * 3,
    FIRST_STATIC_MINOR = 11,
};

struct kl_collector kl_collector;

static bool is_list(const char *object, const void *list_type)
{
    return kl_is_readable(object) && kl_is_readable(object + KL_PY_TYPE) &&
           *(const void *const *)(object + KL_PY_TYPE) == list_type;
}

static const volatile int *find_flag(const void *const *state, unsigned words, const void *list_type)
{
    for (unsigned index = GENERATIONS_WORDS; index + FLAG_WORDS + 1 < words; index++) {
        const void *const *flag = &state[index + FLAG_WORDS];
        if (state[index] == &state[index - GENERATIONS_WORDS] && (uint32_t)(uintptr_t)*flag <= 1 &&
            is_list(flag[1], list_type))
            return (const volatile int *)flag;
    }
    return NULL;
}

void kl_collector_prepare(int minor, int (*is_finalizing)(void))
{
    const void *const *(*main_state)(void) = kl_symbol_in(RTLD_DEFAULT, "PyInterpreterState_Main");
    const void *list_type = kl_symbol_in(RTLD_DEFAULT, "PyList_Type");
    const void *const *state = main_state && !is_finalizing() ? main_state() : NULL;
    bool is_static = minor >= FIRST_STATIC_MINOR;
    if (!state || !list_type)
        return;
    kl_collector.is_finalizing = is_static ? NULL : is_finalizing;
    __atomic_store_n(&kl_collector.collecting,
                     find_flag(state, is_static ? STATIC_STATE_WORDS : HEAP_STATE_WORDS, list_type),
                     __ATOMIC_RELEASE);
}

/* The garbage collector's state lies in the interpreter's, at an offset that moves even between
 * patch releases. So the state is found by its layout: three generations, a pointer to the first
 * (before 3.14), a permanent generation, statistics, the flag, and the lists gc.garbage and
 * gc.callbacks. */
#include "libkernalin/stacks/python_gc.h"

#include <dlfcn.h>
#include <stdint.h>

#include "libkernalin/host.h"
#include "libkernalin/hot.h"
#include "libkernalin/stacks/python_layout.h"
#include "libkernalin/symbols.h"

enum {
    /* Each is less than the size of the interpreter's state: before 3.11, and from then on. */
    HEAP_STATE_WORDS = 500,
    STATIC_STATE_WORDS = 1500,
    GENERATION_WORDS = 3, /* two links, then its threshold and count */
    GENERATIONS_WORDS = 3 * GENERATION_WORDS,
    FLAG_WORDS = GENERATION_WORDS + 3 * 3, /* from the permanent generation, over the statistics */
    FIRST_STATIC_MINOR = 11,
    FIRST_MINOR_WITHOUT_POINTER = 14,
};

KL_HOT_DATA struct kl_python_gc kl_python_gc;

static bool is_list(const char *object, const void *list_type)
{
    return kl_is_readable(object) && kl_is_readable(object + KL_PY_TYPE) &&
           *(const void *const *)(object + KL_PY_TYPE) == list_type;
}

static bool is_permanent_generation(const void *const *words, int minor)
{
    if (!words[0] || !words[1] || words[2])
        return false;
    if (minor < FIRST_MINOR_WITHOUT_POINTER)
        return words[-1] == &words[-1 - GENERATIONS_WORDS];
    for (int back = GENERATION_WORDS; back <= GENERATIONS_WORDS; back += GENERATION_WORDS) {
        if (!words[-back] || !words[1 - back])
            return false;
    }
    return true;
}

static const volatile int *find_flag(const void *const *state, int minor, const void *list_type)
{
    unsigned words = minor >= FIRST_STATIC_MINOR ? STATIC_STATE_WORDS : HEAP_STATE_WORDS;
    for (unsigned index = GENERATIONS_WORDS + 1; index + FLAG_WORDS + 2 < words; index++) {
        const void *const *flag = &state[index + FLAG_WORDS];
        if (is_permanent_generation(&state[index], minor) && (uint32_t)(uintptr_t)*flag <= 1 &&
            is_list(flag[1], list_type) && is_list(flag[2], list_type))
            return (const volatile int *)flag;
    }
    return NULL;
}

void kl_python_gc_prepare(int minor, int (*is_finalizing)(void))
{
    const void *const *(*main_state)(void) = kl_symbol_in(RTLD_DEFAULT, "PyInterpreterState_Main");
    const void *list_type = kl_symbol_in(RTLD_DEFAULT, "PyList_Type");
    const void *const *state = main_state && !is_finalizing() ? main_state() : NULL;
    bool is_static = minor >= FIRST_STATIC_MINOR;
    if (!state || !list_type)
        return;
    kl_python_gc.is_finalizing = is_static ? NULL : is_finalizing;
    __atomic_store_n(&kl_python_gc.collecting, find_flag(state, minor, list_type),
                     __ATOMIC_RELEASE);
}

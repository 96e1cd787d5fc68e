/* The garbage collector's state lies in the interpreter's, at an offset that moves even between
 * patch releases. So the state is found by its layout: three generations, a pointer to the first
 * (before 3.14), a permanent generation, statistics, the flag, and the lists gc.garbage and
 * gc.callbacks. */
#include "libkernalin/stacks/python_gc.h"

#include <dlfcn.h>
#include <stdint.h>

#include "libkernalin/host.h"
#include "libkernalin/hot.h"
#include "libkernalin/symbols.h"

enum {
    /* Each is less than the size of the interpreter's state: before 3.11, and from then on. */
    HEAP_STATE_WORDS = 500,
    STATIC_STATE_WORDS = 1500,
    GENERATION_BYTES = 24, /* two links, then its threshold and count */
    COUNTS_IN_GENERATION = 16,
    WORD_BYTES = 8,
    FIRST_STATIC_MINOR = 11,
    FIRST_MINOR_WITHOUT_POINTER = 14,
};

static const struct kl_gc_shape shapes[] = {
    {15, -112, -104, -32, -8, 16, 40},
    {14, -180, -168, -96, -72, 8, 48},
    {0, -188, -176, -96, -72, 8, 24},
};

KL_HOT_DATA struct kl_python_gc kl_python_gc;

static bool is_list(const struct kl_python_layout *layout, const char *object,
                    const void *list_type)
{
    return kl_is_readable(object) &&
           kl_is_readable(object + kl_python_offset(layout, KL_PY_TYPE)) &&
           kl_python_type_of(layout, object) == list_type;
}

/* The free-threaded collector links no objects. */
static bool has_generations(const struct kl_python_layout *layout, const char *flag)
{
    const char *first = flag + kl_python_gc.shape->generations;
    const char *permanent = flag + kl_python_gc.shape->permanent_generation;
    if (kl_word_at(permanent, COUNTS_IN_GENERATION))
        return false;
    if (layout->header_growth)
        return true;
    if (layout->minor < FIRST_MINOR_WITHOUT_POINTER)
        return kl_pointer_at(permanent, -WORD_BYTES) == first;
    for (const char *generation = first; generation <= permanent; generation += GENERATION_BYTES) {
        if (!kl_word_at(generation, 0) || !kl_word_at(generation, WORD_BYTES))
            return false;
    }
    return true;
}

static const volatile int *find_flag(const struct kl_python_layout *layout, const char *state,
                                     const void *list_type)
{
    const struct kl_gc_shape *shape = kl_python_gc.shape;
    long words = layout->minor >= FIRST_STATIC_MINOR ? STATIC_STATE_WORDS : HEAP_STATE_WORDS;
    const char *end = state + (words - 2) * WORD_BYTES - shape->garbage;
    for (const char *flag = state - shape->generations; flag < end; flag += WORD_BYTES) {
        if (has_generations(layout, flag) && (uint32_t)kl_word_at(flag, 0) <= 1 &&
            is_list(layout, kl_pointer_at(flag, shape->garbage), list_type) &&
            is_list(layout, kl_pointer_at(flag, shape->garbage + WORD_BYTES), list_type))
            return (const volatile int *)flag;
    }
    return NULL;
}

void kl_python_gc_prepare(const struct kl_python_layout *layout, int (*is_finalizing)(void))
{
    const char *(*main_state)(void) = kl_symbol_in(RTLD_DEFAULT, "PyInterpreterState_Main");
    const void *list_type = kl_symbol_in(RTLD_DEFAULT, "PyList_Type");
    const char *state = main_state && !is_finalizing() ? main_state() : NULL;
    const struct kl_gc_shape *shape = shapes;
    if (!state || !list_type)
        return;
    while (layout->minor < shape->first_minor)
        shape++;
    kl_python_gc.shape = shape;
    kl_python_gc.is_finalizing = layout->minor >= FIRST_STATIC_MINOR ? NULL : is_finalizing;
    __atomic_store_n(&kl_python_gc.collecting, find_flag(layout, state, list_type),
                     __ATOMIC_RELEASE);
}

/* Tells whether Python's garbage collector is running, from any thread and without the GIL. */
#ifndef KL_STACKS_PYTHON_GC_H
#define KL_STACKS_PYTHON_GC_H

#include <stdbool.h>
#include <stddef.h>

#include "libkernalin/stacks/python_layout.h"

/* Byte offsets from the flag. */
struct kl_gc_shape {
    int first_minor;
    int enabled;
    int generations;
    int permanent_generation;
    int statistics; /* from 3.15, a pointer to them */
    int garbage;    /* gc.garbage, and then gc.callbacks */
    int old_objects;
};

struct kl_python_gc {
    const volatile int *collecting; /* NULL if it was not found */
    /* Before 3.11 the flag is on the heap, and is freed with the interpreter. NULL from 3.11 on. */
    int (*is_finalizing)(void);
    const struct kl_gc_shape *shape;
};

extern struct kl_python_gc kl_python_gc;

/* Looks for the flag in a build of this layout. Uses the loader. */
void kl_python_gc_prepare(const struct kl_python_layout *layout, int (*is_finalizing)(void));

static inline bool kl_is_collecting(void)
{
    const volatile int *collecting = __atomic_load_n(&kl_python_gc.collecting, __ATOMIC_ACQUIRE);
    return collecting &&
           !(__builtin_expect(kl_python_gc.is_finalizing != NULL, 0) &&
             kl_python_gc.is_finalizing()) &&
           *collecting;
}

#endif

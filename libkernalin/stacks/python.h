/* Reads the calling thread's own Python frames, with or without the GIL.
 *
 * The frames cannot change while the thread is in C, and they keep their code objects alive.
 * Nothing here touches a reference count or allocates a Python object. */
#ifndef KL_STACKS_PYTHON_H
#define KL_STACKS_PYTHON_H

#include <stdbool.h>
#include <stdint.h>

/* Finds the interpreter, if there is one. Uses the loader, so no lock may be held. */
void kl_python_prepare(void);

/* Puts Python's version in the trace, and warns if its stacks cannot be read. */
void kl_python_announce(void);

bool kl_python_is_readable(void);

/* The innermost frame, or NULL. */
const void *kl_python_top(void);

/* Identifies the frames from `top` out to `base`, which is left out. */
uint64_t kl_python_hash(uint64_t seed, const void *top, const void *base);

/* The same frames as a stack on top of `caller`, or 0. Under the dictionary's lock. */
uint32_t kl_python_intern(uint32_t caller, const void *top, const void *base);

#endif

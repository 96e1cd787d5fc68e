/* Reads the calling thread's own Python frames, with or without the GIL.
 *
 * The frames cannot change while the thread is in C, and they keep their code objects alive.
 * Nothing here touches a reference count or allocates a Python object. */
#ifndef KL_STACKS_PYTHON_H
#define KL_STACKS_PYTHON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Finds the interpreter, if there is one. Uses the loader, so no lock may be held. */
void kl_python_prepare(void);

/* Puts Python's version in the trace, and warns if its stacks cannot be read. */
void kl_python_announce(void);

bool kl_python_is_readable(void);

/* For other threads, which read copies of the interpreter's objects. Only if Python is readable. */
struct kl_python_build {
    const struct kl_python_layout *layout;
    const void *code_type;
    const void *string_type;
};

struct kl_python_build kl_python_build(void);

/* Readable, and not yet finalizing. */
bool kl_python_is_running(void);

/* The innermost frame, or NULL. */
const void *kl_python_top(void);

/* Identifies the frames from `top` out to `base`, which is left out, for good. That takes
 * several times as long as the hash in python_hash.h. */
uint64_t kl_python_identity(uint64_t seed, const void *top, const void *base);

/* The same frames as a stack on top of `caller`, or 0. Under the dictionary's lock. */
uint32_t kl_python_intern(uint32_t caller, const void *top, const void *base);

struct kl_python_place {
    const void *file; /* these two are Python strings */
    const void *function;
    uint32_t line;
};

/* Gives the place of `*frame`, and moves on to its caller. False past the outermost frame. */
bool kl_python_next_place(const void **frame, struct kl_python_place *place);

/* Copies a Python string as UTF-8, with its terminator. False if it does not fit. */
bool kl_python_copy_text(const void *string, char *copy, size_t room);

#endif

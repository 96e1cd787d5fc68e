/* Turns a Python string, or a copy of one, into UTF-8. Any thread. */
#ifndef KL_STACKS_PYTHON_TEXT_H
#define KL_STACKS_PYTHON_TEXT_H

#include <limits.h>

#include "libkernalin/stacks/python_layout.h"

enum {
    KL_MAX_CHARACTER_BYTES = 4,
    KL_PY_TEXT_BYTES = PATH_MAX + KL_MAX_CHARACTER_BYTES,
};

struct kl_text {
    const char *bytes; /* with no terminator */
    size_t length;
};

static inline size_t kl_python_string_head_bytes(const struct kl_python_layout *layout)
{
    return (size_t)kl_python_offset(layout, KL_PY_STRING_STATE) + sizeof(uint16_t);
}

/* How much of the object kl_python_text reads. This itself reads only the string's head. */
size_t kl_python_string_bytes(const struct kl_python_layout *layout, const char *string);

/* The text lies in the object or else in `buffer`, cut short within a character of its end. */
struct kl_text kl_python_text(const struct kl_python_layout *layout, const char *string,
                              char *buffer, size_t room);

#endif

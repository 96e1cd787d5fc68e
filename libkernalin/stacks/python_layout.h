/* Where each CPython version keeps what a stack walk needs: byte offsets, which are the same on
 * x86-64 and aarch64. python.c checks a row against the running interpreter before it trusts it. */
#ifndef KL_STACKS_PYTHON_LAYOUT_H
#define KL_STACKS_PYTHON_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum {
    KL_PY_ABSENT = -1,
    KL_PY_SHIM_OWNER = 3, /* frames owned by this or above are the interpreter's own */
    KL_PY_CODE_TAG_BITS = 3,
    KL_PY_PACKS_ARGUMENTS = 1 << 2, /* a code object's flag: it takes *args */
    KL_PY_NEXT_THREAD = 8,
    KL_PY_STATUS_ACTIVE = 1 << 4,
    KL_PY_ATTACHED = 1,
};

/* These lie further on in a free-threaded build, whose objects have a longer header. */
enum kl_python_field {
    KL_PY_TYPE = 8,
    KL_PY_LENGTH = 16,
    KL_PY_TYPE_NAME = 24,
    KL_PY_TYPE_BASIC_SIZE = 32,
    KL_PY_TYPE_DESTRUCTOR = 48,
    KL_PY_STRING_HASH = 24,
    KL_PY_STRING_STATE = 32,
    KL_PY_BYTES_DATA = 32,
};

struct kl_python_layout {
    int16_t minor;
    int16_t header_growth; /* 0 unless the build is free-threaded */
    int16_t thread_frame;
    int16_t c_frame; /* 3.11 and 3.12 reach the frame through a struct on the C stack */
    int16_t previous;
    int16_t code;
    int16_t instruction; /* an index up to 3.10, a pointer after */
    int16_t index_bytes; /* how many bytes that index counts in; 0 for a pointer */
    int16_t owner;
    int16_t code_bytes; /* a code object's basic size, where its bytecode starts */
    int16_t filename;
    int16_t name;
    int16_t first_line;
    int16_t line_table;
    int16_t version;
    int16_t ascii_data;
    int16_t compact_data;
    int16_t thread_id;     /* in a thread's state: its pthread_t */
    int16_t thread_status; /* from 3.12, a bit of this says that the thread holds the GIL */
    int16_t code_flags;
    int16_t argument_count;
    int16_t locals; /* in a frame */
    int16_t string_kind_bit;
    /* Without the GIL, each thread may run its own copy of the bytecode. */
    int16_t copy_index; /* in a frame */
    int16_t copies;     /* in a code object: an array, after its length */
    int16_t attachment; /* in a thread's state, without the GIL: whether it may run */
};

// clang-format off
static const struct kl_python_layout kl_python_layouts[] = {
    { 9,  0, 24, -1, 24, 32, 104, 1, -1, 176, 104, 112, 40, 120,  -1, 48, 72, 176, -1, 36, 16, 360, 2, -1,  -1, -1},
    {10,  0, 24, -1, 24, 32,  96, 2, -1, 176, 104, 112, 40, 120,  -1, 48, 72, 176, -1, 36, 16, 352, 2, -1,  -1, -1},
    {11,  0, 56,  8, 48, 32,  56, 0, -1, 184, 112, 120, 72, 136,  -1, 48, 72, 152, -1, 48, 56,  72, 2, -1,  -1, -1},
    {12,  0, 56,  0,  8,  0,  56, 0, 70, 192, 112, 120, 68, 136,  92, 40, 56, 136, 24, 48, 52,  72, 2, -1,  -1, -1},
    {13,  0, 72, -1,  8,  0,  56, 0, 70, 200, 112, 120, 68, 136,  92, 40, 56, 152, 32, 48, 52,  72, 2, -1,  -1, -1},
    {14,  0, 72, -1,  8,  0,  56, 0, 74, 208, 112, 120, 68, 136,  92, 40, 56, 152, 32, 48, 52,  80, 2, -1,  -1, -1},
    {15,  0, 72, -1,  8,  0,  56, 0, 74, 208, 112, 120, 68, 136,  92, 40, 56, 176, 32, 48, 52,  80, 2, -1,  -1, -1},
    {13, 16, 72, -1,  8,  0,  56, 0, 70, 216, 128, 136, 84, 152, 108, 56, 72, 152, 32, 64, 68,  72, 2, -1,  -1, 40},
    {14, 16, 72, -1,  8,  0,  56, 0, 78, 232, 128, 136, 84, 152, 108, 56, 72, 152, 32, 64, 68,  80, 8, 72, 224, 44},
    {15, 16, 72, -1,  8,  0,  56, 0, 78, 232, 128, 136, 84, 152, 108, 56, 72, 176, 32, 64, 68,  80, 8, 72, 224, 48},
};
// clang-format on

#define KL_PY_VERSIONS "3.9 to 3.15"

static inline int kl_python_offset(const struct kl_python_layout *layout,
                                   enum kl_python_field field)
{
    return (int)field + layout->header_growth;
}

/* These read an object or a copy of one. */
static inline const char *kl_pointer_at(const char *base, int offset)
{
    return *(const char *const *)(base + offset);
}

static inline uint64_t kl_word_at(const char *base, long offset)
{
    uint64_t word = 0;
    memcpy(&word, base + offset, sizeof word);
    return word;
}

static inline const char *kl_python_type_of(const struct kl_python_layout *layout,
                                            const char *object)
{
    return kl_pointer_at(object, kl_python_offset(layout, KL_PY_TYPE));
}

static inline uint64_t kl_python_length_of(const struct kl_python_layout *layout,
                                           const char *object)
{
    return kl_word_at(object, kl_python_offset(layout, KL_PY_LENGTH));
}

/* NULL for the interpreter's own shim frames. */
static inline const char *kl_python_code_of(const struct kl_python_layout *layout,
                                            const char *frame)
{
    if (layout->owner != KL_PY_ABSENT && frame[layout->owner] >= KL_PY_SHIM_OWNER)
        return NULL;
    const char *tagged = kl_pointer_at(frame, layout->code);
    return tagged - ((uintptr_t)tagged & KL_PY_CODE_TAG_BITS);
}

/* Of a frame of the calling thread's own. It may be a cell, and `is_packed` says if it is the tuple
 * of *args. NULL if there is none. */
static inline void *kl_python_first_argument(const struct kl_python_layout *layout,
                                             const char *frame, bool *is_packed)
{
    const char *code = kl_python_code_of(layout, frame);
    if (!code)
        return NULL;
    *is_packed = *(const int *)(code + layout->argument_count) == 0;
    if (*is_packed && !(*(const int *)(code + layout->code_flags) & KL_PY_PACKS_ARGUMENTS))
        return NULL;
    char *tagged = *(char *const *)(frame + layout->locals);
    return tagged - ((uintptr_t)tagged & KL_PY_CODE_TAG_BITS);
}

static inline uint64_t kl_python_instruction_of(const struct kl_python_layout *layout,
                                                const char *frame)
{
    return layout->index_bytes ? *(const uint32_t *)(frame + layout->instruction)
                               : kl_word_at(frame, layout->instruction);
}

#endif

#include "libkernalin/stacks/python.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libkernalin/format/hash.h"
#include "libkernalin/host.h"
#include "libkernalin/hot.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/stacks/python_gc.h"
#include "libkernalin/stacks/python_hash.h"
#include "libkernalin/stacks/python_layout.h"
#include "libkernalin/stacks/python_text.h"
#include "libkernalin/symbols.h"

enum trust {
    TRUST_NONE,
    TRUST_UNCHECKED, /* the version is known, but no frame has been seen yet */
    TRUST_CHECKED,
};

static struct {
    const char *version;
    const char *(*thread_state)(void);
    int (*is_finalizing)(void);
    int (*line_of)(const void *code, int offset);
    void *code_type;
    const void *string_type;
    const struct kl_python_layout *layout;
} python;

KL_HOT_DATA static _Atomic int trust;

static bool is_string(const struct kl_python_layout *layout, const char *object)
{
    return kl_is_readable(object) && kl_python_type_of(layout, object) == python.string_type;
}

/* Walks once with every pointer tested before it is followed. */
static bool layout_holds(const struct kl_python_layout *layout, const char *frame)
{
    for (int depth = 0; frame && depth < KL_MAX_PYTHON_FRAMES; depth++) {
        if (!kl_is_readable(frame) || !kl_is_readable(frame + layout->instruction))
            return false;
        const char *code = kl_python_code_of(layout, frame);
        if (code && !(kl_is_readable(code) && kl_python_type_of(layout, code) == python.code_type &&
                      is_string(layout, kl_pointer_at(code, layout->name))))
            return false;
        frame = kl_pointer_at(frame, layout->previous);
    }
    return true;
}

static void say_unreadable(const char *why)
{
    char note[160];
    snprintf(note, sizeof note, "Python %.*s %s, so native stacks stand in for Python lines",
             (int)strcspn(python.version, " "), python.version, why);
    kl_say("%s", note);
    kl_state_fact(KL_FACT_NOTE, note);
}

static __attribute__((cold, noinline)) const void *check_first_stack(const char *frame)
{
    const struct kl_python_layout *layout = python.layout;
    bool holds = layout->c_frame == KL_PY_ABSENT || kl_is_readable(frame + layout->c_frame);
    if (holds && layout->c_frame != KL_PY_ABSENT)
        frame = kl_pointer_at(frame, layout->c_frame);
    if (holds && !frame)
        return NULL;
    holds = holds && layout_holds(layout, frame);
    if (atomic_exchange(&trust, holds ? TRUST_CHECKED : TRUST_NONE) == TRUST_UNCHECKED && !holds &&
        kl_session() == KL_SESSION_RECORDING)
        say_unreadable("does not lay out its frames as expected");
    atomic_store(&kl_frame_reader.is_ready, holds);
    return holds ? frame : NULL;
}

/* A build that traces references has another object header, and fails here. */
static bool describes_build(const struct kl_python_layout *layout)
{
    const char *type = python.code_type;
    const char *name = kl_pointer_at(type, kl_python_offset(layout, KL_PY_TYPE_NAME));
    return kl_is_readable(name) && strncmp(name, "code", sizeof "code") == 0 &&
           kl_word_at(type, kl_python_offset(layout, KL_PY_TYPE_BASIC_SIZE)) ==
               (uint64_t)layout->code_bytes;
}

static const struct kl_python_layout *find_layout(const char *version)
{
    long minor = strncmp(version, "3.", 2) == 0 ? strtol(version + 2, NULL, 10) : 0;
    if (!python.thread_state || !python.is_finalizing || !python.line_of || !python.code_type)
        return NULL;
    for (size_t row = 0; row < sizeof kl_python_layouts / sizeof *kl_python_layouts; row++) {
        if (kl_python_layouts[row].minor == minor && describes_build(&kl_python_layouts[row]))
            return &kl_python_layouts[row];
    }
    return NULL;
}

void kl_python_prepare(void)
{
    const char *(*get_version)(void) = kl_symbol_in(RTLD_DEFAULT, "Py_GetVersion");
    if (!get_version || python.version)
        return;
    const char *version = get_version();
    python.thread_state = kl_symbol_in(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    python.line_of = kl_symbol_in(RTLD_DEFAULT, "PyCode_Addr2Line");
    python.code_type = kl_symbol_in(RTLD_DEFAULT, "PyCode_Type");
    python.string_type = kl_symbol_in(RTLD_DEFAULT, "PyUnicode_Type");
    void *finalizing = kl_symbol_in(RTLD_DEFAULT, "Py_IsFinalizing");
    python.is_finalizing = finalizing ? finalizing : kl_symbol_in(RTLD_DEFAULT, "_Py_IsFinalizing");
    python.layout = find_layout(version);
    if (python.layout) {
        kl_frame_reader_prepare(python.layout, python.code_type, python.thread_state,
                                python.is_finalizing);
        atomic_store(&trust, TRUST_UNCHECKED);
        kl_python_gc_prepare(python.layout, python.is_finalizing);
    }
    python.version = version;
}

void kl_python_announce(void)
{
    if (!python.version)
        return;
    char number[32];
    snprintf(number, sizeof number, "%.*s", (int)strcspn(python.version, " "), python.version);
    kl_state_fact(KL_FACT_PYTHON_VERSION, number);
    if (kl_python_gc.collecting)
        kl_state_fact(KL_FACT_PYTHON_GC, "followed");
    if (!kl_python_is_readable())
        say_unreadable("is not a standard build of CPython " KL_PY_VERSIONS);
}

bool kl_python_is_readable(void)
{
    return atomic_load_explicit(&trust, memory_order_acquire) != TRUST_NONE;
}

struct kl_python_build kl_python_build(void)
{
    return (struct kl_python_build){python.layout, python.code_type, python.string_type};
}

bool kl_python_is_running(void)
{
    return kl_python_is_readable() && !python.is_finalizing();
}

const void *kl_python_top(void)
{
    int level = atomic_load_explicit(&trust, memory_order_acquire);
    if (level == TRUST_CHECKED)
        return kl_python_innermost_frame();
    const char *frame = level == TRUST_UNCHECKED ? kl_python_frame_in_state() : NULL;
    if (!frame)
        return NULL;
    int saved_errno = errno;
    frame = check_first_stack(frame);
    errno = saved_errno;
    return frame;
}

/* Addresses of code objects are reused. From 3.12 each has a version number; before that, a code
 * object is identified by its first line, name, line table and the end of its file name. */
static uint64_t code_identity(const struct kl_python_layout *layout, const char *code)
{
    if (layout->version != KL_PY_ABSENT)
        return (uint64_t) * (const uint32_t *)(code + layout->version) << 32 ^ (uintptr_t)code;
    const char *file = kl_pointer_at(code, layout->filename);
    const char *table = kl_pointer_at(code, layout->line_table);
    long file_end = layout->ascii_data + (long)kl_python_length_of(layout, file);
    long table_end =
        kl_python_offset(layout, KL_PY_BYTES_DATA) + (long)kl_python_length_of(layout, table);
    uint64_t lines =
        kl_word_at(table, table_end - 8) + *(const uint32_t *)(code + layout->first_line);
    uint64_t name =
        kl_word_at(kl_pointer_at(code, layout->name), kl_python_offset(layout, KL_PY_STRING_HASH));
    if (kl_python_type_of(layout, file) != python.string_type)
        file_end = layout->ascii_data; /* a subclass keeps its characters elsewhere */
    return kl_hash_mix(kl_word_at(file, file_end - 8) + (uintptr_t)file, name) +
           kl_hash_mix(lines, (uintptr_t)code << 16);
}

uint64_t kl_python_identity(uint64_t seed, const void *top, const void *base)
{
    const struct kl_python_layout *layout = python.layout;
    const char *frame = top;
    uint64_t hash = seed;
    for (unsigned depth = 0; frame && frame != base && depth < KL_MAX_PYTHON_FRAMES; depth++) {
        const char *code = kl_python_code_of(layout, frame);
        if (code) {
            uint64_t place = kl_python_instruction_of(layout, frame);
            hash = kl_hash_mix(hash, code_identity(layout, code) + place * 0x9fb21c651e98df25U);
        }
        frame = kl_pointer_at(frame, layout->previous);
    }
    return hash;
}

static uint32_t intern_string(const struct kl_python_layout *layout, const char *string)
{
    static char buffer[KL_PY_TEXT_BYTES];
    struct kl_text text = kl_python_text(layout, string, buffer, sizeof buffer);
    return kl_intern_bytes(text.bytes, text.length);
}

bool kl_python_copy_text(const void *string, char *copy, size_t room)
{
    struct kl_text text = kl_python_text(python.layout, string, copy, room);
    if (text.length + KL_MAX_CHARACTER_BYTES > room)
        return false;
    memmove(copy, text.bytes, text.length);
    copy[text.length] = '\0';
    return true;
}

/* Another thread may replace the array of copies meanwhile, though not this thread's copy. */
static const char *bytecode_of(const struct kl_python_layout *layout, const char *frame,
                               const char *code)
{
    int32_t index =
        layout->copies == KL_PY_ABSENT ? 0 : *(const int32_t *)(frame + layout->copy_index);
    const char *const *const *slot = (const void *)(code + layout->copies);
    while (index > 0) {
        const char *const *copies = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
        const char *copy = __atomic_load_n(&copies[1 + index], __ATOMIC_ACQUIRE);
        if (__atomic_load_n(slot, __ATOMIC_RELAXED) == copies)
            return copy;
    }
    return code + layout->code_bytes;
}

static int line_of(const struct kl_python_layout *layout, const char *frame, const char *code)
{
    if (layout->index_bytes)
        return python.line_of(code,
                              *(const int *)(frame + layout->instruction) * layout->index_bytes);
    ptrdiff_t offset = kl_pointer_at(frame, layout->instruction) - bytecode_of(layout, frame, code);
    bool inside = offset < 2 * (ptrdiff_t)kl_python_length_of(layout, code);
    return inside ? python.line_of(code, offset < 0 ? -1 : (int)offset) : 0;
}

static bool place_of(const struct kl_python_layout *layout, const char *frame,
                     struct kl_python_place *place)
{
    const char *code = kl_python_code_of(layout, frame);
    if (!code || kl_python_type_of(layout, code) != python.code_type)
        return false;
    int line = line_of(layout, frame, code);
    *place =
        (struct kl_python_place){kl_pointer_at(code, layout->filename),
                                 kl_pointer_at(code, layout->name), line > 0 ? (uint32_t)line : 0};
    /* The other case is the trampoline that 3.13 puts under __init__. */
    return place->file != place->function || place->line;
}

bool kl_python_next_place(const void **frame, struct kl_python_place *place)
{
    bool found = false;
    for (; *frame && !found; *frame = kl_pointer_at(*frame, python.layout->previous))
        found = place_of(python.layout, *frame, place);
    return found;
}

uint32_t kl_python_intern(uint32_t caller, const void *top, const void *base)
{
    static const char *frames[KL_MAX_PYTHON_FRAMES]; /* not on the stack, which may be small */
    const struct kl_python_layout *layout = python.layout;
    int count = 0;
    for (const char *frame = top; frame && frame != base && count < KL_MAX_PYTHON_FRAMES;
         frame = kl_pointer_at(frame, layout->previous))
        frames[count++] = frame;

    uint32_t stack = caller;
    while (count--) {
        struct kl_python_place place;
        if (!place_of(layout, frames[count], &place))
            continue;
        stack = kl_intern_frame(KL_NAME_PYTHON_FRAME, stack, intern_string(layout, place.file),
                                intern_string(layout, place.function), place.line);
        if (!stack)
            return 0;
    }
    return stack;
}

/* Inductor keeps that table in PyCodeCache.linemaps, by the generated file's path: a tuple of line
 * numbers, and a tuple of tracebacks as text. Its code makes tensors with the GIL held, so the
 * table is read then, and the GIL is never taken. */
#include "injector/torch/windows/generated_code.h"

#include <stdlib.h>
#include <string.h>

#include "injector/torch/windows/python_objects.h"
#include "injector/torch/windows/room.h"
#include "libkernalin/format/hash.h"
#include "libkernalin/format/operators.h"
#include "libkernalin/host.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/stacks/python.h"
#include "libkernalin/stacks/python_text.h"
#include "libkernalin/thread.h"

#define BEFORE_FILE "  File \""
#define BEFORE_LINE "\", line "
#define BEFORE_FUNCTION ", in "

enum {
    SEEN_SLOTS = 4096,
    TRACEBACK_BYTES = 16384,
};

/* Stacks that have been looked into, each with its session. */
static _Atomic uint64_t seen[SEEN_SLOTS];

/* Under the dictionary's lock. */
static char text[TRACEBACK_BYTES];

/* The frame that one line of a traceback gives, on top of `caller`; or else `caller`. */
static uint32_t add_frame(uint32_t caller, const char *row)
{
    const char *file = row + strlen(BEFORE_FILE);
    const char *line =
        strncmp(row, BEFORE_FILE, strlen(BEFORE_FILE)) == 0 ? strstr(file, BEFORE_LINE) : NULL;
    const char *function = line ? strstr(line, BEFORE_FUNCTION) : NULL;
    if (!function)
        return caller;
    return kl_intern_frame(KL_NAME_PYTHON_FRAME, caller,
                           kl_intern_bytes(file, (size_t)(line - file)),
                           kl_intern_text(function + strlen(BEFORE_FUNCTION)),
                           (uint32_t)strtoul(line + strlen(BEFORE_LINE), NULL, 10));
}

static uint32_t stack_of(void *traceback)
{
    uint32_t stack = 0;
    char *rest = NULL;
    if (!kl_is_instance(traceback, KL_CLASS_STRING) ||
        !kl_python_copy_text(traceback, text, sizeof text))
        return 0;
    for (char *row = strtok_r(text, "\n", &rest); row; row = strtok_r(NULL, "\n", &rest))
        stack = add_frame(stack, row);
    return stack;
}

/* A table that does not fit is left out whole, since its last entry would cover the rest. */
static void record_table(const char *path, void *lines, void *tracebacks)
{
    size_t count = 0;
    while (kl_tuple_item(lines, count))
        count++;
    kl_dictionary_lock();
    struct kl_generated_line entry = {.file = kl_intern_text(path)};
    uint64_t key = kl_hash_mix(KL_NAME_GENERATED_LINE, entry.file);
    if (!kl_room_tally(key) &&
        kl_take_room(KL_ROOM_FOR_GENERATED_CODE, count * kl_name_bytes(sizeof entry), true)) {
        kl_set_room_tally(key, 1);
        for (size_t index = 0; index < count; index++) {
            entry.line = kl_small_integer(kl_tuple_item(lines, index));
            entry.stack = stack_of(kl_tuple_item(tracebacks, index));
            kl_intern(KL_NAME_GENERATED_LINE, &entry, sizeof entry);
        }
    }
    kl_dictionary_unlock();
}

static __attribute__((noinline)) void look_up_innermost_file(void)
{
    KL_DEFER_CANCELLATION();
    const void *frame = kl_python_top();
    struct kl_python_place place;
    char path[PATH_MAX / 4];
    void *tables = kl_class_attribute("torch._inductor.codecache", "PyCodeCache", "linemaps");
    if (!tables || !kl_python_next_place(&frame, &place) ||
        !kl_python_copy_text(place.file, path, sizeof path))
        return;
    void *table = kl_dict_item(tables, path);
    if (kl_list_item(table, 1))
        record_table(path, kl_list_item(table, 0), kl_list_item(table, 1));
}

void kl_note_generated_code(uint32_t stack)
{
    uint64_t mark = (uint64_t)kl_session_generation << 32 | stack;
    if (!stack || kl_self.operator_depth ||
        atomic_exchange_explicit(&seen[stack % SEEN_SLOTS], mark, memory_order_relaxed) == mark)
        return;
    look_up_innermost_file();
}

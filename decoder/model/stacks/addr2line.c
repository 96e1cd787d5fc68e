#include "decoder/model/stacks/addr2line.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "decoder/base/command.h"
#include "decoder/base/table.h"
#include "decoder/model/stacks/binaries.h"
#include "libkernalin/format/hash.h"

enum {
    MAX_ANSWERS = 1 << 16,
    MAX_ADDRESSES_A_RUN = 4096, /* far below the limit on a command line */
    MAX_RUNS = 256, /* each is a process; a trace should not be able to ask for millions */
};

struct answer {
    uint64_t key;
    const char *text; /* NULL if addr2line failed */
};

struct kl_symbol_cache {
    pthread_mutex_t lock;
    struct kl_table answers;
    struct kl_arena arena;
};

struct kl_symbol_cache *kl_symbol_cache_new(void)
{
    struct kl_symbol_cache *cache = kl_new(1, sizeof *cache);
    pthread_mutex_init(&cache->lock, NULL);
    cache->answers = KL_TABLE_OF(struct answer);
    return cache;
}

void kl_symbol_cache_free(struct kl_symbol_cache *cache)
{
    if (!cache)
        return;
    pthread_mutex_destroy(&cache->lock);
    kl_table_free(&cache->answers);
    kl_arena_free(&cache->arena);
    free(cache);
}

/* A place is two lines: the function, then FILE:LINE. Unknown parts are question marks. */
static bool parse_place(char **output, const char *module, struct kl_place *place)
{
    const char *function = strsep(output, "\n");
    char *location = strsep(output, "\n");
    char *colon = location ? strrchr(location, ':') : NULL;
    if (!function || !colon)
        return false;
    *colon = '\0';
    place->function = *function == '?' ? NULL : function;
    /* With DWARF 5, some binutils give a unit's own name for the first file in it. nvcc's unit is a
     * temporary file, and the line is not one of its lines. */
    place->line = strstr(location, ".cudafe1.") ? 0 : (uint32_t)strtoul(colon + 1, NULL, 10);
    place->file = place->line ? location : module;
    return true;
}

/* The byte before a return address is in the call. */
static uint32_t call_offset(const struct kl_frame *frame)
{
    return frame->line - 1;
}

static uint64_t key_of(uint64_t module_key, uint32_t offset)
{
    return kl_hash_bytes(module_key, &offset, sizeof offset);
}

/* Each answer follows a line with its address. No function's name or path begins with "0x". */
static void keep_answers(struct kl_symbol_cache *cache, uint64_t module_key, const char *output)
{
    while (output && strncmp(output, "0x", 2) == 0) {
        char *text = NULL;
        uint32_t offset = (uint32_t)strtoull(output, &text, 16);
        const char *next = strstr(text, "\n0x");
        int length = (int)(next ? (size_t)(next - text) : strlen(text));
        struct answer *answer = kl_table_find(&cache->answers, key_of(module_key, offset));
        if (answer && length)
            answer->text = kl_format(&cache->arena, "%.*s", length - 1, text + 1);
        output = next ? next + 1 : NULL;
    }
}

/* False if the frame has been asked about before. */
static bool reserve_answer(struct kl_symbol_cache *cache, uint64_t module_key,
                           const struct kl_frame *frame)
{
    uint64_t key = key_of(module_key, call_offset(frame));
    if (kl_table_find(&cache->answers, key))
        return false;
    kl_table_get(&cache->answers, key);
    return true;
}

/* Asks about the frame, and with it about the trace's other frames in that module. */
static void run_addr2line(struct kl_symbol_cache *cache, const struct kl_names *names,
                          const struct kl_frame *frame, const char *binary, uint64_t module_key)
{
    const char *command[MAX_ADDRESSES_A_RUN + 7] = {"addr2line", "-a", "-f", "-i", "-e", binary};
    struct kl_arena arena = {0};
    size_t count = 6;
    reserve_answer(cache, module_key, frame);
    command[count++] = kl_format(&arena, "%#x", call_offset(frame));
    for (size_t id = 0; id < names->capacity && count + 1 < KL_COUNT(command); id++) {
        const struct kl_name *name = kl_name(names, id, KL_NAME_NATIVE_FRAME);
        if (name && name->frame.file == frame->file &&
            reserve_answer(cache, module_key, &name->frame))
            command[count++] = kl_format(&arena, "%#x", call_offset(&name->frame));
    }
    keep_answers(cache, module_key, kl_output_of(&arena, command, NULL));
    kl_arena_free(&arena);
}

/* The lock is held while addr2line runs, since a job's other ranks want the same answers. */
static char *look_up(struct kl_symbolizer *symbolizer, struct kl_arena *arena,
                     const struct kl_frame *frame, const char *binary, uint64_t module_key)
{
    struct kl_symbol_cache *cache = symbolizer->cache;
    uint64_t key = key_of(module_key, call_offset(frame));
    pthread_mutex_lock(&cache->lock);
    if (!kl_table_find(&cache->answers, key) && symbolizer->runs++ < MAX_RUNS) {
        if (cache->answers.count > MAX_ANSWERS) {
            kl_table_clear(&cache->answers);
            kl_arena_free(&cache->arena);
        }
        run_addr2line(cache, symbolizer->names, frame, binary, module_key);
    }
    const struct answer *answer = kl_table_find(&cache->answers, key);
    char *text = answer && answer->text ? kl_format(arena, "%s", answer->text) : NULL;
    pthread_mutex_unlock(&cache->lock);
    return text;
}

size_t kl_symbolize(struct kl_symbolizer *symbolizer, struct kl_arena *arena,
                    const struct kl_frame *frame, struct kl_place *places, size_t capacity,
                    bool *is_missing)
{
    const char *module = kl_keep(arena, kl_string(symbolizer->names, frame->file));
    const char *build_id = kl_string(symbolizer->names, frame->function);
    struct stat status;
    const char *binary =
        module && build_id ? kl_find_binary(module, build_id, symbolizer->recorded, &status) : NULL;
    *is_missing = !binary;
    if (!binary)
        return 0;
    uint64_t module_key = kl_hash_bytes(kl_hash_bytes(0, module, strlen(module)), &status.st_ctim,
                                        sizeof status.st_ctim);
    char *output = look_up(symbolizer, arena, frame, binary, module_key);
    size_t count = 0;
    while (count < capacity && parse_place(&output, module, &places[count]))
        count++;
    return count;
}

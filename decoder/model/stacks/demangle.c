#include "decoder/model/stacks/demangle.h"

#include <ctype.h>
#include <libiberty/demangle.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "decoder/frameworks/frameworks.h"

enum {
    MAX_SYMBOL_BYTES = 8192, /* the demangler recurses about once per byte */
    MAX_NAME_BYTES = 1 << 16,
    MAX_SHORT_BYTES = 80,
};

struct sink {
    jmp_buf overflow;
    size_t length;
    char text[MAX_NAME_BYTES];
};

struct word {
    const char *start;
    int length;
};

/* A short symbol can stand for gigabytes. The demangler holds nothing, so jumping out is safe. */
static void collect(const char *fragment, size_t length, void *data)
{
    struct sink *sink = data;
    if (length >= sizeof sink->text - sink->length)
        longjmp(sink->overflow, 1);
    memcpy(sink->text + sink->length, fragment, length);
    sink->length += length;
}

static int run_demangler(struct sink *sink, const char *symbol, int options)
{
    if (setjmp(sink->overflow))
        return 1;
    return cplus_demangle_v3_callback(symbol, options | DMGL_NO_RECURSE_LIMIT, collect, sink);
}

static const char *demangle(struct kl_arena *arena, const char *symbol, int options)
{
    struct sink *sink = kl_new(1, sizeof *sink);
    bool done = strlen(symbol) <= MAX_SYMBOL_BYTES && run_demangler(sink, symbol, options);
    const char *name = done ? kl_keep(arena, sink->text) : NULL;
    free(sink);
    return name;
}

const char *kl_demangle(struct kl_arena *arena, const char *symbol)
{
    const char *name = demangle(arena, symbol, DMGL_PARAMS | DMGL_ANSI);
    return name ? name : kl_keep(arena, symbol);
}

static bool is_word_letter(char letter)
{
    return isalnum((unsigned char)letter) || letter == '_';
}

static bool is_generic(struct word word)
{
    char text[MAX_SHORT_BYTES];
    snprintf(text, sizeof text, "%.*s", word.length, word.start);
    return isdigit((unsigned char)*word.start) || kl_kernel_means(text, KL_GENERIC_WORD);
}

static const char *shorten(struct kl_arena *arena, const char *name)
{
    struct word base = {name, (int)strlen(name)};
    struct word detail = {0};
    int depth = 0;
    for (const char *at = name; *at;) {
        struct word word = {at, 0};
        while (is_word_letter(at[word.length]))
            word.length++;
        depth += (strchr("<({", *at) != NULL) - (strchr(">)}", *at) != NULL);
        at += word.length ? word.length : 1;
        if (!word.length || *at == ':')
            continue;
        if (depth == 0) {
            base = word;
            detail.length = 0;
        } else if (!detail.length && !is_generic(word)) {
            detail = word;
        }
    }
    return detail.length ? kl_format(arena, "%.*s<%.*s>", base.length, base.start, detail.length,
                                     detail.start)
                         : kl_format(arena, "%.*s", base.length, base.start);
}

/* A profile's kernels come demangled, with their parameters. NULL for any other name. */
static const char *without_parameters(struct kl_arena *arena, const char *name)
{
    size_t length = strlen(name);
    int depth = 0;
    if (!length || name[length - 1] != ')')
        return NULL;
    do {
        length--;
        depth += (name[length] == ')') - (name[length] == '(');
    } while (depth && length);
    return length ? kl_format(arena, "%.*s", (int)length, name) : NULL;
}

const char *kl_short_name(struct kl_arena *arena, const char *symbol)
{
    const char *name = demangle(arena, symbol, 0);
    name = name ? name : without_parameters(arena, symbol);
    name = name ? shorten(arena, name) : symbol;
    return kl_keep(arena, kl_clip(arena, name, MAX_SHORT_BYTES + 3));
}

/* A leading star marks a type that is local to its file. */
const char *kl_short_type(struct kl_arena *arena, const char *type)
{
    const char *name = demangle(arena, type + (*type == '*'), DMGL_TYPES);
    return name ? shorten(arena, name) : kl_keep(arena, type);
}

#include "decoder/base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Noreturn void kl_out_of_memory(void)
{
    fputs("kernalin: out of memory; read fewer traces at once, or raise the memory limit\n",
          stderr);
    exit(2);
}

static void *need(void *memory)
{
    if (!memory)
        kl_out_of_memory();
    return memory;
}

void *kl_new(size_t count, size_t size)
{
    return need(calloc(count ? count : 1, size));
}

void *kl_grow(void *items, size_t *capacity, size_t needed, size_t size)
{
    if (needed <= *capacity)
        return items;
    size_t larger = needed > 2 * *capacity ? needed : 2 * *capacity;
    char *grown = need(reallocarray(items, larger, size));
    memset(grown + *capacity * size, 0, (larger - *capacity) * size);
    *capacity = larger;
    return grown;
}

void kl_sort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *))
{
    if (count)
        qsort(items, count, size, compare);
}

void *kl_arena_new(struct kl_arena *arena, size_t size)
{
    void *memory = kl_new(1, size ? size : 1);
    *KL_PUSH(&arena->owned) = memory;
    return memory;
}

void *kl_arena_shrink(struct kl_arena *arena, void *memory, size_t size)
{
    for (size_t index = arena->owned.count; index--;) {
        if (arena->owned.item[index] == memory)
            return arena->owned.item[index] = need(realloc(memory, size ? size : 1));
    }
    return memory;
}

char *kl_format(struct kl_arena *arena, const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    text = need(length < 0 ? NULL : text);
    *KL_PUSH(&arena->owned) = text;
    return text;
}

const char *kl_keep(struct kl_arena *arena, const char *text)
{
    return text ? kl_format(arena, "%s", text) : NULL;
}

const char *kl_clip(struct kl_arena *arena, const char *text, size_t most)
{
    if (strlen(text) <= most)
        return text;
    for (most -= 3; most && ((unsigned char)text[most] & 0xc0) == 0x80;)
        most--;
    return kl_format(arena, "%.*s...", (int)most, text);
}

void kl_arena_free(struct kl_arena *arena)
{
    for (size_t index = 0; index < arena->owned.count; index++)
        free(arena->owned.item[index]);
    free(arena->owned.item);
    *arena = (struct kl_arena){0};
}

bool kl_is_among(const char *text, const char *const *texts, size_t count)
{
    for (size_t index = 0; text && index < count; index++) {
        if (strcmp(texts[index], text) == 0)
            return true;
    }
    return false;
}

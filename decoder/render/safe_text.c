#include "decoder/render/safe_text.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* The length of the well-formed character at `at`, or 0. */
static size_t decode_character(const uint8_t *at, uint32_t *point)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = (size_t)__builtin_clz(~((uint32_t)*at << 24));
    *point = *at & 0x7fU >> length;
    if (length == 0)
        return 1;
    if (length == 1 || length > 4)
        return 0;
    for (size_t index = 1; index < length; index++) {
        if ((at[index] & 0xc0) != 0x80)
            return 0;
        *point = *point << 6 | (at[index] & 0x3fU);
    }
    bool is_surrogate = *point >= 0xd800 && *point <= 0xdfff;
    return *point >= least[length] && *point <= 0x10ffff && !is_surrogate ? length : 0;
}

static bool steers_terminal(uint32_t point)
{
    return point < ' ' || (point >= 0x7f && point <= 0x9f) || point == 0x200e || point == 0x200f ||
           (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
}

static char *escape(struct kl_arena *arena, const char *text, bool for_terminal)
{
    char *result = kl_arena_new(arena, 4 * strlen(text) + 1);
    char *out = result;
    for (const uint8_t *at = (const uint8_t *)text; *at;) {
        uint32_t point = 0;
        size_t length = decode_character(at, &point);
        if (!length || (for_terminal && steers_terminal(point))) {
            out += snprintf(out, sizeof "\\xff", "\\x%02x", *at++);
        } else {
            out = mempcpy(out, at, length);
            at += length;
        }
    }
    return result;
}

char *kl_valid_text(struct kl_arena *arena, const char *text)
{
    return escape(arena, text, false);
}

char *kl_terminal_text(struct kl_arena *arena, const char *text)
{
    return escape(arena, text, true);
}

const char *kl_shell_word(struct kl_arena *arena, const char *text)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./+:,@";
    if (*text && !text[strspn(text, plain)])
        return text;
    char *word = kl_arena_new(arena, 4 * strlen(text) + 3);
    char *out = word;
    *out++ = '\'';
    for (; *text; text++)
        out = *text == '\'' ? stpcpy(out, "'\\''") : mempcpy(out, text, 1);
    *out = '\'';
    return word;
}

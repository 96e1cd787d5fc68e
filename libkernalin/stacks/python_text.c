#include "libkernalin/stacks/python_text.h"

#include <stdbool.h>

struct characters {
    bool is_known; /* a subclass keeps its characters elsewhere */
    bool is_ascii;
    size_t offset;
    size_t width;
    size_t count;
};

static struct characters characters_of(const struct kl_python_layout *layout, const char *string)
{
    int bit = layout->string_kind_bit;
    unsigned state =
        (uint8_t)string[kl_python_offset(layout, KL_PY_STRING_STATE) + bit / CHAR_BIT] >>
        bit % CHAR_BIT;
    size_t width = state & 7;
    bool is_compact = state >> 3 & 1;
    bool is_ascii = state >> 4 & 1;
    return (struct characters){
        .is_known = is_compact && width <= sizeof(uint32_t),
        .is_ascii = is_ascii,
        .offset = (size_t)(is_ascii ? layout->ascii_data : layout->compact_data),
        .width = is_ascii ? 1 : width,
        .count = (uint32_t)kl_python_length_of(layout, string),
    };
}

size_t kl_python_string_bytes(const struct kl_python_layout *layout, const char *string)
{
    struct characters held = characters_of(layout, string);
    return held.is_known ? held.offset + held.count * held.width
                         : kl_python_string_head_bytes(layout);
}

static size_t put_utf8(char *out, uint32_t point)
{
    /* Python keeps a file name's undecodable bytes as these surrogates. */
    if (point < 0x80 || (point >= 0xdc80 && point <= 0xdcff)) {
        out[0] = (char)point;
        return 1;
    }
    size_t count = 2 + (size_t)(point >= 0x800) + (size_t)(point >= 0x10000);
    for (size_t index = count - 1; index; index--, point >>= 6)
        out[index] = (char)(0x80 | (point & 0x3f));
    out[0] = (char)(0xff00 >> count | point);
    return count;
}

struct kl_text kl_python_text(const struct kl_python_layout *layout, const char *string,
                              char *buffer, size_t room)
{
    static const char unknown[] = "<unknown>";
    struct characters held = characters_of(layout, string);
    if (!held.is_known)
        return (struct kl_text){unknown, sizeof unknown - 1};
    if (held.is_ascii)
        return (struct kl_text){string + held.offset, held.count};
    size_t bytes = 0;
    for (size_t index = 0; index < held.count && bytes + KL_MAX_CHARACTER_BYTES <= room; index++) {
        uint32_t point = 0;
        memcpy(&point, string + held.offset + index * held.width, held.width);
        bytes += put_utf8(buffer + bytes, point);
    }
    return (struct kl_text){buffer, bytes};
}

#include "decoder/render/encode/protobuf.h"

#include <string.h>

#include "decoder/render/safe_text.h"

enum wire {
    VARINT,
    FIXED,
    SIZED,
};

void kl_put_varint(kl_message *message, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *KL_PUSH(message) = (uint8_t)(value | 0x80);
    *KL_PUSH(message) = (uint8_t)value;
}

void kl_put_bytes(kl_message *message, const void *bytes, size_t count)
{
    if (!count)
        return;
    message->item = kl_grow(message->item, &message->capacity, message->count + count, 1);
    memcpy(message->item + message->count, bytes, count);
    message->count += count;
}

void kl_pb_number(kl_message *message, unsigned field, uint64_t value)
{
    kl_put_varint(message, field << 3 | VARINT);
    kl_put_varint(message, value);
}

void kl_pb_fixed(kl_message *message, unsigned field, uint64_t value)
{
    kl_put_varint(message, field << 3 | FIXED);
    kl_put_bytes(message, &value, sizeof value);
}

void kl_pb_double(kl_message *message, unsigned field, double value)
{
    kl_put_varint(message, field << 3 | FIXED);
    kl_put_bytes(message, &value, sizeof value);
}

void kl_pb_text(kl_message *message, unsigned field, const char *text)
{
    struct kl_arena arena = {0};
    text = kl_valid_text(&arena, text);
    kl_put_varint(message, field << 3 | SIZED);
    kl_put_varint(message, strlen(text));
    kl_put_bytes(message, text, strlen(text));
    kl_arena_free(&arena);
}

size_t kl_pb_open(kl_message *message, unsigned field)
{
    kl_put_varint(message, field << 3 | SIZED);
    return message->count;
}

/* The length is written after the contents, and then turned round to the front. */
void kl_pb_close(kl_message *message, size_t start)
{
    uint8_t prefix[10];
    size_t length = message->count - start;
    kl_put_varint(message, length);
    size_t prefix_bytes = message->count - start - length;
    memcpy(prefix, message->item + start + length, prefix_bytes);
    memmove(message->item + start + prefix_bytes, message->item + start, length);
    memcpy(message->item + start, prefix, prefix_bytes);
}

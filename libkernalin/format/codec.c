#include "libkernalin/format/codec.h"

#include <string.h>

enum lane {
    LANE_HEAD,
    LANE_STACK,
    LANE_SEQUENCE,
    LANE_THREAD,
};

enum {
    MAX_VARINT_BYTES = 10,
    MAX_ROW_BYTES = 1 + MAX_VARINT_BYTES * (1 + KL_LANES),
    HAS_DURATION = 0x80, /* in a row's first byte, above the kind */
};

static inline uint8_t *put_varint(uint8_t *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    return at;
}

static inline bool get_varint(uint8_t **cursor, const uint8_t *end, uint64_t *value)
{
    uint8_t *at = *cursor;
    if (__builtin_expect(at < end && *at < 0x80, 1)) {
        *cursor = at + 1;
        *value = *at;
        return true;
    }
    uint64_t sum = 0;
    for (unsigned shift = 0; at < end && shift < 64; shift += 7) {
        uint8_t byte = *at++;
        sum |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            *cursor = at;
            *value = sum;
            return true;
        }
    }
    return false;
}

static inline uint64_t zigzag(uint64_t difference)
{
    return difference << 1 ^ -(difference >> 63);
}

static inline uint64_t unzigzag(uint64_t value)
{
    return value >> 1 ^ -(value & 1);
}

void kl_codec_start(struct kl_codec *codec, uint8_t *buffer,
                    const uint32_t column_bytes[KL_CHUNK_COLUMNS])
{
    memset(codec, 0, sizeof *codec);
    for (unsigned column = 0; column < KL_CHUNK_COLUMNS; column++) {
        codec->begin[column] = buffer;
        codec->at[column] = buffer;
        buffer += column_bytes[column];
        codec->end[column] = buffer;
    }
}

bool kl_codec_has_room(const struct kl_codec *codec)
{
    return codec->end[KL_COLUMN_ROWS] - codec->at[KL_COLUMN_ROWS] >= MAX_ROW_BYTES &&
           codec->end[KL_COLUMN_TIMES] - codec->at[KL_COLUMN_TIMES] >= MAX_VARINT_BYTES &&
           codec->end[KL_COLUMN_DURATIONS] - codec->at[KL_COLUMN_DURATIONS] >= MAX_VARINT_BYTES;
}

static void encode_row(struct kl_codec *codec, const struct kl_record *record, uint32_t thread,
                       unsigned tag)
{
    uint64_t *before = codec->lanes[record->kind];
    uint64_t now[KL_LANES];
    memcpy(&now[LANE_HEAD], record, sizeof(uint64_t));
    now[LANE_HEAD] >>= 8;
    now[LANE_STACK] = record->stack;
    now[LANE_SEQUENCE] = record->sequence;
    now[LANE_THREAD] = thread;
    unsigned lane_count = KL_HEAD_LANES + record->field_count;
    uint32_t changed = 0;
    for (unsigned lane = 0; lane < lane_count; lane++) {
        if (lane >= KL_HEAD_LANES)
            now[lane] = record->field[lane - KL_HEAD_LANES];
        changed |= (uint32_t)(now[lane] != before[lane]) << lane;
    }

    uint8_t *at = codec->at[KL_COLUMN_ROWS];
    *at++ = (uint8_t)tag;
    at = put_varint(at, changed);
    for (; changed; changed &= changed - 1) {
        unsigned lane = (unsigned)__builtin_ctz(changed);
        at = put_varint(at, zigzag(now[lane] - before[lane]));
        before[lane] = now[lane];
    }
    codec->at[KL_COLUMN_ROWS] = at;
}

void kl_encode(struct kl_codec *codec, const struct kl_record *record, uint32_t thread)
{
    uint64_t time = record->ticks >> KL_TICK_SHIFT;
    uint64_t duration = record->duration >> KL_TICK_SHIFT;
    encode_row(codec, record, thread, record->kind | (duration ? HAS_DURATION : 0));
    codec->at[KL_COLUMN_TIMES] = put_varint(codec->at[KL_COLUMN_TIMES], zigzag(time - codec->time));
    if (duration)
        codec->at[KL_COLUMN_DURATIONS] = put_varint(codec->at[KL_COLUMN_DURATIONS], duration);
    codec->time = time;
    codec->record_count++;
}

static inline bool decode_lanes(uint8_t **at, const uint8_t *end, uint64_t *lanes, uint32_t *used)
{
    uint64_t changed = 0;
    if (!get_varint(at, end, &changed) || changed >> KL_LANES)
        return false;
    *used |= (uint32_t)changed;
    for (; changed; changed &= changed - 1) {
        uint64_t difference = 0;
        if (!get_varint(at, end, &difference))
            return false;
        lanes[__builtin_ctzll(changed)] += unzigzag(difference);
    }
    return true;
}

bool kl_decode(struct kl_codec *codec, struct kl_record *record, uint32_t *thread)
{
    uint8_t *at = codec->at[KL_COLUMN_ROWS];
    if (at == codec->end[KL_COLUMN_ROWS])
        return false;
    unsigned tag = *at++;
    unsigned kind = tag & ~(unsigned)HAS_DURATION;
    if (kind >= KL_MAX_KINDS)
        return false;
    uint64_t *lanes = codec->lanes[kind];
    uint64_t elapsed = 0;
    uint64_t duration = 0;
    if (!decode_lanes(&at, codec->end[KL_COLUMN_ROWS], lanes, &codec->lanes_used[kind]) ||
        !get_varint(&codec->at[KL_COLUMN_TIMES], codec->end[KL_COLUMN_TIMES], &elapsed))
        return false;
    if (tag & HAS_DURATION &&
        !get_varint(&codec->at[KL_COLUMN_DURATIONS], codec->end[KL_COLUMN_DURATIONS], &duration))
        return false;
    codec->at[KL_COLUMN_ROWS] = at;
    codec->time += unzigzag(elapsed);

    uint64_t head = lanes[LANE_HEAD] << 8 | kind;
    memcpy(record, &head, sizeof head);
    if (record->field_count > KL_MAX_FIELDS)
        return false;
    record->ticks = codec->time << KL_TICK_SHIFT;
    record->duration = duration << KL_TICK_SHIFT;
    record->stack = (uint32_t)lanes[LANE_STACK];
    record->sequence = (uint32_t)lanes[LANE_SEQUENCE];
    *thread = (uint32_t)lanes[LANE_THREAD];
    /* Copying all the lanes is quickest. Extra lanes are set only if a longer record of this kind
     * came before. */
    memcpy(record->field, lanes + KL_HEAD_LANES, sizeof record->field);
    uint32_t stale = codec->lanes_used[kind] >> (KL_HEAD_LANES + record->field_count);
    for (; stale; stale &= stale - 1)
        record->field[record->field_count + (unsigned)__builtin_ctz(stale)] = 0;
    codec->record_count++;
    return true;
}

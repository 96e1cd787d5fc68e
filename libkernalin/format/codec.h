/* Turns records into the three columns of a chunk, and back.
 *
 * A training loop repeats everything but its timing. So what repeats goes in one column, where zstd
 * finds whole steps again, and times and durations go in their own. No state outlives a chunk. */
#ifndef KL_FORMAT_CODEC_H
#define KL_FORMAT_CODEC_H

#include "libkernalin/format/file.h"
#include "libkernalin/format/record.h"

enum {
    KL_TICK_SHIFT = 6, /* chunks keep time to 64 ticks, some 25 ns */
    KL_HEAD_LANES = 4,
    KL_LANES = KL_HEAD_LANES + KL_MAX_FIELDS,
};

enum kl_column {
    KL_COLUMN_ROWS,
    KL_COLUMN_TIMES,
    KL_COLUMN_DURATIONS,
};

/* The same state serves either direction. */
struct kl_codec {
    uint8_t *begin[KL_CHUNK_COLUMNS];
    uint8_t *at[KL_CHUNK_COLUMNS];
    uint8_t *end[KL_CHUNK_COLUMNS];
    uint32_t record_count;
    uint64_t time;
    uint64_t lanes[KL_MAX_KINDS][KL_LANES];
    uint32_t lanes_used[KL_MAX_KINDS]; /* a bit for each lane, when decoding */
};

/* The columns lie one after another in `buffer`. */
void kl_codec_start(struct kl_codec *codec, uint8_t *buffer,
                    const uint32_t column_bytes[KL_CHUNK_COLUMNS]);

bool kl_codec_has_room(const struct kl_codec *codec);

/* The caller has checked kl_codec_has_room. */
void kl_encode(struct kl_codec *codec, const struct kl_record *record, uint32_t thread);

/* False at the end, or on bytes that no encoder wrote. Absent fields come back as 0. */
bool kl_decode(struct kl_codec *codec, struct kl_record *record, uint32_t *thread);

#endif

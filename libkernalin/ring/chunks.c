#include "libkernalin/ring/chunks.h"

#include <errno.h>
#include <zstd.h>

#include "libkernalin/clock.h"
#include "libkernalin/format/names.h"
#include "libkernalin/host.h"
#include "libkernalin/ring/file.h"

enum {
    ZSTD_LEVEL = 3,
    ROWS_SHARE = 24, /* of the ring, so that even a chunk that does not compress is a small part */
    ROW_BYTES_PER_TIME_BYTE = 4,
    RAW_CAPACITY = 2 * KL_MAX_COLUMN_BYTES,
    PACKED_CAPACITY = ZSTD_COMPRESSBOUND(RAW_CAPACITY),
};

struct workspace {
    struct kl_codec codec;
    uint8_t raw[RAW_CAPACITY];
    struct kl_chunk head;
    uint8_t packed[PACKED_CAPACITY];
};

static struct {
    struct workspace *space;
    ZSTD_CCtx *zstd;
    uint32_t row_capacity;
    uint64_t position;
    uint64_t written_bytes;
} ring;

bool kl_chunks_open(void)
{
    uint64_t share = kl_file.ring_bytes / ROWS_SHARE;
    ring.row_capacity = share < KL_MAX_COLUMN_BYTES ? (uint32_t)share : KL_MAX_COLUMN_BYTES;
    ring.position = 0;
    ring.written_bytes = 0;
    ring.space = kl_pages(sizeof *ring.space);
    ring.zstd = ZSTD_createCCtx();
    if (!ring.space || !ring.zstd)
        return false;
    ZSTD_CCtx_setParameter(ring.zstd, ZSTD_c_compressionLevel, ZSTD_LEVEL);
    ZSTD_CCtx_setParameter(ring.zstd, ZSTD_c_checksumFlag, 1);
    return true;
}

struct kl_codec *kl_chunks_begin(void)
{
    uint32_t times = ring.row_capacity / ROW_BYTES_PER_TIME_BYTE;
    kl_codec_start(&ring.space->codec, ring.space->raw,
                   (uint32_t[]){ring.row_capacity, times, times});
    return &ring.space->codec;
}

static void start_chunk(enum kl_chunk_type type, unsigned flags, uint32_t record_count)
{
    ring.space->head = (struct kl_chunk){
        .magic = KL_CHUNK_MAGIC,
        .file_id = kl_file.header->identity.file_id,
        .number = kl_chunks_next_number(),
        .ring_bytes = kl_file.ring_bytes,
        .start = kl_clock_start,
        .anchor = kl_clock_anchor(),
        .type = (uint16_t)type,
        .flags = (uint16_t)flags,
        .record_count = record_count,
    };
}

static bool pack_column(unsigned column, const uint8_t *bytes, size_t count)
{
    struct kl_chunk *head = &ring.space->head;
    if (!count)
        return true;
    size_t packed = ZSTD_compress2(ring.zstd, ring.space->packed + head->packed_bytes,
                                   PACKED_CAPACITY - head->packed_bytes, bytes, count);
    if (ZSTD_isError(packed)) {
        errno = ENOMEM;
        return false;
    }
    head->column_bytes[column] = (uint32_t)count;
    head->packed_bytes += (uint32_t)packed;
    return true;
}

static bool finish_chunk(void)
{
    struct kl_chunk *head = &ring.space->head;
    size_t bytes = kl_chunk_bytes(head->packed_bytes);
    memset(ring.space->packed + head->packed_bytes, 0, bytes - sizeof *head - head->packed_bytes);
    uint64_t room = kl_file.ring_bytes - ring.position % kl_file.ring_bytes;
    head->position = ring.position + (bytes > room ? room : 0);
    head->checksum = KL_CHECKSUM(head);
    if (!kl_file_write(kl_file.ring_offset + head->position % kl_file.ring_bytes, head, bytes))
        return false;
    ring.position = head->position + bytes;
    ring.written_bytes += bytes;
    atomic_store(&kl_file.header->chunks_written, head->number);
    return kl_file_publish_header();
}

bool kl_chunks_write_records(enum kl_chunk_type type, unsigned flags)
{
    const struct kl_codec *codec = &ring.space->codec;
    start_chunk(type, flags, codec->record_count);
    for (unsigned column = 0; column < KL_CHUNK_COLUMNS; column++) {
        size_t count = (size_t)(codec->at[column] - codec->begin[column]);
        if (!pack_column(column, codec->begin[column], count))
            return false;
    }
    return finish_chunk();
}

bool kl_chunks_write_names(const uint8_t *entries, size_t bytes)
{
    while (bytes) {
        size_t taken = 0;
        uint32_t count = 0;
        for (; taken < bytes && taken + KL_STAGING_BLOCK_BYTES <= ring.row_capacity; count++)
            taken += kl_name_bytes(((const struct kl_name_head *)(entries + taken))->payload_bytes);
        start_chunk(KL_CHUNK_NAMES, 0, count);
        if (!pack_column(KL_COLUMN_ROWS, entries, taken) || !finish_chunk())
            return false;
        entries += taken;
        bytes -= taken;
    }
    return true;
}

uint64_t kl_chunks_next_number(void)
{
    return atomic_load(&kl_file.header->chunks_written) + 1;
}

uint64_t kl_chunks_position(void)
{
    return ring.position;
}

uint64_t kl_chunks_written_bytes(void)
{
    return ring.written_bytes;
}

/* The first chunk boundary from which the rest of the ring fits in `room`. */
static bool find_movable_tail(uint64_t room, uint64_t *tail)
{
    struct kl_chunk head;
    for (*tail = 0; *tail + room < ring.position; *tail += kl_chunk_bytes(head.packed_bytes)) {
        if (!kl_file_read(kl_file.ring_offset + *tail, &head, sizeof head) ||
            head.checksum != KL_CHECKSUM(&head))
            return false;
    }
    return true;
}

/* Readers find chunks by scanning and order them by number, so a chunk may lie anywhere, and a kill
 * halfway leaves only duplicates. */
void kl_chunks_compact(void)
{
    uint64_t room = kl_file.ring_offset - KL_STAGING_OFFSET;
    uint64_t tail = 0;
    if (!room || ring.position >= kl_file.ring_bytes || !find_movable_tail(room, &tail) ||
        !kl_file_retire_staging())
        return;
    uint64_t moving = ring.position - tail;
    for (uint64_t done = 0; done < moving; done += KL_MAX_COLUMN_BYTES / 4) {
        size_t step =
            moving - done < KL_MAX_COLUMN_BYTES / 4 ? moving - done : KL_MAX_COLUMN_BYTES / 4;
        if (!kl_file_read(kl_file.ring_offset + tail + done, ring.space->raw, step) ||
            !kl_file_write(KL_STAGING_OFFSET + done, ring.space->raw, step))
            return;
    }
    kl_file_truncate(tail ? kl_file.ring_offset + tail : KL_STAGING_OFFSET + moving);
}

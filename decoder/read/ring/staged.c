#include "decoder/read/ring/staged.h"

#include <stdlib.h>

#include "decoder/read/input.h"
#include "decoder/read/ring/header.h"
#include "libkernalin/format/seal.h"

enum {
    MAX_ATTEMPTS = 50
};

struct block_mark {
    uint64_t serial;
    uint32_t used;
    uint32_t open_mark;
};

static bool has_staging(const struct kl_header *header)
{
    return header->identity.durability == KL_DURABLE_ON_RETURN && header->state != KL_FILE_CLOSED;
}

/* A system call does not keep one read ahead of the next. */
static void copy_blocks(struct kl_staged *staged, int fd, struct kl_header *header)
{
    kl_read_header(fd, header, NULL);
    atomic_thread_fence(memory_order_acquire);
    uint32_t count = has_staging(header) ? header->staging_blocks : 0;
    staged->count = count < KL_MAX_STAGING_BLOCKS ? count : KL_MAX_STAGING_BLOCKS;
    size_t bytes = staged->count * sizeof *staged->blocks;
    staged->damaged = kl_read_at(fd, KL_STAGING_OFFSET, staged->blocks, bytes) != bytes;
    atomic_thread_fence(memory_order_acquire);
}

static bool holds_events(const struct kl_block *block)
{
    return block->state != KL_BLOCK_FREE && block->thread != KL_NAMES_THREAD;
}

static void note_marks(const struct kl_staged *staged, struct block_mark *marks)
{
    memset(marks, 0, sizeof *marks * KL_MAX_STAGING_BLOCKS);
    for (uint32_t index = 0; index < staged->count; index++) {
        const struct kl_block *block = &staged->blocks[index];
        if (block->state != KL_BLOCK_FREE)
            marks[index] = (struct block_mark){block->serial, block->used, block->open_mark};
    }
}

/* Cuts each block back to its length in an earlier copy, up to which its bytes are sure to be
 * complete. */
static void cut_back(struct kl_staged *staged, const struct block_mark *marks)
{
    for (uint32_t index = 0; index < staged->count; index++) {
        struct kl_block *block = &staged->blocks[index];
        if (block->serial != marks[index].serial)
            block->state = KL_BLOCK_FREE;
        if (block->used != marks[index].used || block->open_mark != marks[index].open_mark)
            block->open_mark = 0;
        block->used = marks[index].used;
    }
}

static uint64_t latest_ticks(const struct kl_staged *staged)
{
    uint64_t latest = 0;
    for (uint32_t index = 0; index < staged->count; index++) {
        const struct kl_block *block = &staged->blocks[index];
        const struct kl_record *record = NULL;
        for (uint32_t at = 0;
             holds_events(block) && (record = kl_block_record(block, at, block->used));
             at += (uint32_t)kl_record_bytes(record->field_count))
            latest = record->ticks > latest ? record->ticks : latest;
    }
    return latest;
}

/* One copy of blocks that are being written is not consistent. The first copy gives a time by which
 * some record had been committed; the second sees every record up to that time; the third is sure
 * to have their bytes. If no chunk was written meanwhile, no block that matters was reused. */
static bool snapshot(struct kl_staged *staged, int fd, struct kl_header *header,
                     struct block_mark *marks)
{
    copy_blocks(staged, fd, header);
    uint64_t chunks = header->chunks_written;
    staged->cutoff_ticks = latest_ticks(staged);
    copy_blocks(staged, fd, header);
    note_marks(staged, marks);
    copy_blocks(staged, fd, header);
    cut_back(staged, marks);
    kl_read_header(fd, header, NULL);
    return header->chunks_written == chunks && has_staging(header);
}

/* Blocks are taken lowest first, so the header's count of them can be checked. */
static void copy_dead_blocks(struct kl_staged *staged, int fd, const struct kl_header *header)
{
    uint32_t most = kl_staging_blocks_for(header->identity.cap_bytes);
    for (struct kl_block *block = staged->blocks; staged->count < most; block++, staged->count++) {
        uint64_t offset = KL_STAGING_OFFSET + (uint64_t)staged->count * sizeof *block;
        bool is_whole = kl_read_at(fd, offset, block, sizeof *block) == sizeof *block;
        if (staged->count >= header->staging_blocks &&
            block->sealed_contents >> KL_SEALED_BITS != KL_SEAL_TAG)
            return;
        staged->damaged |= !is_whole;
    }
}

/* The seals overrule the fields that they repeat. A free block's contents are all in chunks, so
 * nothing depends on its state being right. A block that a thread was just acquiring has no valid
 * seal. */
static void verify(struct kl_staged *staged, struct kl_block *block, bool has_seals)
{
    uint32_t used = (uint16_t)(block->sealed_contents >> 32);
    if (block->sealed_contents >> KL_SEALED_BITS != KL_SEAL_TAG) {
        block->state = has_seals && !block->serial ? KL_BLOCK_FREE : block->state;
        return;
    }
    if (used <= KL_BLOCK_DATA_BYTES && used % sizeof(uint64_t) == 0 &&
        block->sealed_contents ==
            kl_seal_contents(used, kl_add_parity(kl_first_parity(block), block->data, used))) {
        block->open_mark = block->state == KL_BLOCK_OWNED ? block->open_mark : 0;
        block->used = used;
        block->state = KL_BLOCK_OWNED;
        return;
    }
    staged->damaged |= block->state != KL_BLOCK_FREE;
    block->state = KL_BLOCK_FREE;
}

static void read_open_calls(struct kl_open_calls *calls, int fd)
{
    kl_read_at(fd, KL_STATUS_OFFSET + offsetof(struct kl_status_area, open_calls), calls,
               sizeof *calls);
    if (calls->checksum != KL_CHECKSUM(calls))
        memset(calls, 0, sizeof *calls);
}

void kl_staged_read(struct kl_staged *staged, int fd, struct kl_header *header, bool running)
{
    staged->cutoff_ticks = UINT64_MAX;
    if (header->identity.durability == KL_DURABLE_ON_FLUSH)
        read_open_calls(&staged->open_calls, fd);
    if (!has_staging(header))
        return;
    staged->blocks = kl_new(KL_MAX_STAGING_BLOCKS, sizeof *staged->blocks);
    if (!running) {
        copy_dead_blocks(staged, fd, header);
        for (uint32_t index = 0; index < staged->count; index++)
            verify(staged, &staged->blocks[index], kl_is_sealed(header->sealed_ending));
        return;
    }
    struct block_mark *marks = kl_new(KL_MAX_STAGING_BLOCKS, sizeof *marks);
    bool whole = false;
    for (int attempt = 0; !whole && attempt < MAX_ATTEMPTS && has_staging(header); attempt++)
        whole = snapshot(staged, fd, header, marks);
    if (!whole)
        staged->count = 0;
    free(marks);
}

/* Only the chunk after the last can be unwritten, so its number's low bits are enough. */
static uint32_t flushed_bytes(const struct kl_block *block, uint64_t last_chunk)
{
    uint64_t sealed = block->sealed_flush;
    if (!kl_is_sealed(sealed))
        return block->flush_chunk <= last_chunk ? block->flushed_after : block->flushed_before;
    uint64_t apart = (sealed >> 2 * KL_OFFSET_BITS) - (last_chunk + 1);
    bool is_unwritten = apart % (1 << KL_SEALED_CHUNK_BITS) == 0;
    return (uint32_t)(sealed >> (is_unwritten ? 0 : KL_OFFSET_BITS)) % (1 << KL_OFFSET_BITS);
}

void kl_staged_start(struct kl_staged *staged, uint64_t last_chunk, struct kl_names *names)
{
    staged->merge = kl_new(2, sizeof *staged->merge);
    kl_merge_start(staged->merge, staged->cutoff_ticks);
    for (uint32_t index = 0; index < staged->count; index++) {
        const struct kl_block *block = &staged->blocks[index];
        uint32_t from = flushed_bytes(block, last_chunk);
        if (block->state == KL_BLOCK_FREE)
            continue;
        if (block->state > KL_BLOCK_SEALED || block->used > KL_BLOCK_DATA_BYTES)
            staged->damaged = true;
        else if (block->thread == KL_NAMES_THREAD)
            staged->damaged |= !kl_names_add(names, block->data, block->used);
        else if (from < block->used)
            kl_merge_add(staged->merge, block, from, block->used);
    }
    staged->merge[1] = staged->merge[0];
}

void kl_staged_rewind(struct kl_staged *staged)
{
    staged->merge[0] = staged->merge[1];
    staged->next_open = 0;
}

static const struct kl_record *next_unfinished(struct kl_staged *staged, uint32_t *thread)
{
    while (!staged->count && staged->next_open < KL_MAX_OPEN_CALLS) {
        const struct kl_record *record =
            (const void *)staged->open_calls.call[staged->next_open].record;
        *thread = (uint32_t)staged->open_calls.call[staged->next_open++].thread;
        if (*thread && record->field_count <= KL_OPEN_CALL_FIELDS)
            return record;
    }
    while (staged->next_open < staged->count) {
        const struct kl_block *block = &staged->blocks[staged->next_open++];
        if (!holds_events(block) || block->open_mark != block->used + 1)
            continue;
        const struct kl_record *record = kl_block_record(block, block->used, KL_BLOCK_DATA_BYTES);
        const struct kl_record *first = kl_block_record(block, 0, KL_BLOCK_DATA_BYTES);
        *thread = block->thread;
        /* The open mark has no seal. A wrong mark points at what the block held in its last use. */
        if (record && first && record->ticks >= first->ticks)
            return record;
    }
    return NULL;
}

bool kl_staged_next(struct kl_staged *staged, struct kl_record *record, uint32_t *thread)
{
    const struct kl_record *returned = kl_merge_next(staged->merge, thread);
    const struct kl_record *found = returned ? returned : next_unfinished(staged, thread);
    staged->damaged |= staged->merge->damaged;
    if (!found)
        return false;
    memset(record, 0, sizeof *record);
    memcpy(record, found, kl_record_bytes(found->field_count));
    if (!returned) {
        record->flags |= KL_UNFINISHED;
        record->duration = 0;
    }
    return true;
}

void kl_staged_free(struct kl_staged *staged)
{
    free(staged->blocks);
    free(staged->merge);
}

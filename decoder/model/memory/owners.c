#include "decoder/model/memory/owners.h"

#include <stdlib.h>

/* A smaller cache is only the few segments for small and medium tensors that any stream has. */
#define LEAST_STREAM_CACHE_BYTES ((uint64_t)8 << 20)

struct stream_cache {
    uint64_t stream;
    uint64_t bytes;
    uint64_t used_bytes;
};

struct occupancy {
    uint64_t used_bytes;
    double lifetimes;
};

static void add_block(struct kl_table *sums_by_stack, const struct kl_moment *moment,
                      const struct kl_cache_block *block, double rank_bytes)
{
    double *value = kl_total_for(sums_by_stack, block->stack, 0)->value;
    value[KL_OWNER_RANK_BYTES] += rank_bytes;
    value[KL_OWNER_BYTES] += (double)block->requested_bytes;
    value[KL_OWNER_BLOCKS] += 1;
    if (block->requested_bytes == KL_CUBLAS_WORKSPACE_BYTES)
        value[KL_OWNER_WORKSPACE_BYTES] += (double)block->requested_bytes;
    value[KL_OWNER_SUMMED_AGE_NS] +=
        moment->ns > block->born_ns ? (double)(moment->ns - block->born_ns) : 0;
}

static struct kl_lines finish(struct kl_table *sums_by_stack, struct kl_sites *sites)
{
    struct kl_lines lines = kl_lines_of(sums_by_stack, sites);
    kl_table_free(sums_by_stack);
    return lines;
}

static struct kl_table total_blocks(const struct kl_moment *moment, bool pending)
{
    struct kl_table sums_by_stack = KL_STACK_TOTALS;
    for (size_t index = 0; index < moment->blocks.count; index++) {
        const struct kl_cache_block *block = &moment->blocks.item[index];
        if (kl_was_pending(moment, block) == pending)
            add_block(&sums_by_stack, moment, block, (double)block->requested_bytes);
    }
    return sums_by_stack;
}

struct kl_lines kl_owners_at(const struct kl_moment *moment, bool with_foreign,
                             struct kl_sites *sites)
{
    struct kl_table sums_by_stack = total_blocks(moment, false);
    for (size_t index = 0; with_foreign && index < moment->foreign.count; index++) {
        const struct kl_foreign *foreign = &moment->foreign.item[index];
        struct kl_cache_block block = {.requested_bytes = foreign->bytes,
                                       .born_ns = foreign->born_ns,
                                       .stack = foreign->stack};
        add_block(&sums_by_stack, moment, &block, (double)foreign->bytes);
    }
    return finish(&sums_by_stack, sites);
}

struct kl_lines kl_waiters_at(const struct kl_moment *moment, struct kl_sites *sites)
{
    struct kl_table sums_by_stack = total_blocks(moment, true);
    return finish(&sums_by_stack, sites);
}

/* The bytes of a block that lie in a segment; 0 once past its last. */
static uint64_t overlap(const struct kl_moment *moment, size_t index,
                        const struct kl_cache_block *block)
{
    if (index == moment->segments.count)
        return 0;
    const struct kl_segment *segment = &moment->segments.item[index];
    uint64_t start = block->address > segment->address ? block->address : segment->address;
    uint64_t end = block->address + block->bytes;
    if (end > segment->address + segment->bytes)
        end = segment->address + segment->bytes;
    return end > start ? end - start : 0;
}

static size_t first_segment(const struct kl_moment *moment, const struct kl_cache_block *block)
{
    return kl_segment_index(moment->segments.item, moment->segments.count, block->address);
}

/* A segment stays until its last block is freed. So its free bytes are shared out by how long each
 * block lives, not by size: a short-lived tensor beside a long-lived one is hardly to blame. */
static double inactive_split_by(const struct kl_moment *moment, const struct occupancy *occupancy,
                                const struct kl_cache_block *block)
{
    double bytes = 0;
    for (size_t index = first_segment(moment, block); overlap(moment, index, block); index++) {
        const struct kl_segment *segment = &moment->segments.item[index];
        if (!segment->pool && segment->bytes > occupancy[index].used_bytes)
            bytes += (double)(segment->bytes - occupancy[index].used_bytes) *
                     (double)(block->died - block->born) / occupancy[index].lifetimes;
    }
    return bytes;
}

/* A saved segment's own `used_bytes` is from when the segment was retired, so it is recomputed
 * here. */
static struct occupancy *occupancy_at(const struct kl_moment *moment)
{
    struct occupancy *occupancy = kl_new(moment->segments.count, sizeof *occupancy);
    for (size_t number = 0; number < moment->blocks.count; number++) {
        const struct kl_cache_block *block = &moment->blocks.item[number];
        for (size_t index = first_segment(moment, block); overlap(moment, index, block); index++) {
            occupancy[index].used_bytes += overlap(moment, index, block);
            occupancy[index].lifetimes += (double)(block->died - block->born);
        }
    }
    return occupancy;
}

struct kl_lines kl_segment_holders_at(const struct kl_moment *moment, struct kl_sites *sites)
{
    struct occupancy *occupancy = occupancy_at(moment);
    struct kl_table sums_by_stack = KL_STACK_TOTALS;
    for (size_t number = 0; number < moment->blocks.count; number++) {
        const struct kl_cache_block *block = &moment->blocks.item[number];
        double inactive_split = inactive_split_by(moment, occupancy, block);
        if (inactive_split > 0)
            add_block(&sums_by_stack, moment, block, inactive_split);
    }
    free(occupancy);
    return finish(&sums_by_stack, sites);
}

static struct kl_table stream_caches(const struct kl_moment *moment,
                                     const struct occupancy *occupancy)
{
    struct kl_table streams = KL_TABLE_OF(struct stream_cache);
    for (size_t index = 0; index < moment->segments.count; index++) {
        const struct kl_segment *segment = &moment->segments.item[index];
        struct stream_cache *cache = kl_table_get(&streams, segment->stream);
        cache->bytes += segment->pool ? 0 : segment->bytes;
        cache->used_bytes += segment->pool ? 0 : occupancy[index].used_bytes;
    }
    return streams;
}

static bool is_idle(const struct stream_cache *cache)
{
    return cache->bytes >= LEAST_STREAM_CACHE_BYTES && 2 * cache->used_bytes < cache->bytes;
}

struct kl_lines kl_creators_at(const struct kl_moment *moment, enum kl_segment_choice choice,
                               struct kl_sites *sites)
{
    struct occupancy *occupancy = occupancy_at(moment);
    struct kl_table streams = stream_caches(moment, occupancy);
    struct kl_table sums_by_stack = KL_STACK_TOTALS;
    for (size_t index = 0; index < moment->segments.count; index++) {
        const struct kl_segment *segment = &moment->segments.item[index];
        struct kl_cache_block whole = {.requested_bytes = segment->bytes, .stack = segment->stack};
        if ((segment->pool != 0) == (choice == KL_PRIVATE_SEGMENTS) &&
            (choice != KL_IDLE_STREAM_SEGMENTS ||
             is_idle(kl_table_find(&streams, segment->stream))) &&
            segment->bytes > occupancy[index].used_bytes)
            add_block(&sums_by_stack, moment, &whole,
                      (double)(segment->bytes - occupancy[index].used_bytes));
    }
    free(occupancy);
    kl_table_free(&streams);
    return finish(&sums_by_stack, sites);
}

struct kl_idle_streams kl_idle_streams_at(const struct kl_moment *moment)
{
    struct occupancy *occupancy = occupancy_at(moment);
    struct kl_table streams = stream_caches(moment, occupancy);
    struct kl_idle_streams idle = {0};
    for (size_t index = 0; index < streams.count; index++) {
        const struct stream_cache *cache = kl_table_at(&streams, index);
        idle.count += is_idle(cache);
        idle.bytes += is_idle(cache) ? cache->bytes - cache->used_bytes : 0;
    }
    free(occupancy);
    kl_table_free(&streams);
    return idle;
}

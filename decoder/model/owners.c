#include "decoder/model/owners.h"

#include <stdlib.h>

struct occupancy {
    uint64_t used_bytes;
    double lifetimes;
};

static void add_block(struct kl_table *tally, const struct kl_moment *moment,
                      const struct kl_cache_block *block, double rank_bytes)
{
    double *value = kl_tally(tally, block->stack, 0)->value;
    value[KL_OWNER_RANK_BYTES] += rank_bytes;
    value[KL_OWNER_BYTES] += (double)block->requested_bytes;
    value[KL_OWNER_BLOCKS] += 1;
    value[KL_OWNER_SUMMED_AGE_NS] +=
        moment->ns > block->born_ns ? (double)(moment->ns - block->born_ns) : 0;
}

static struct kl_lines finish(struct kl_table *tally, struct kl_sites *sites)
{
    struct kl_lines lines = kl_lines_of(tally, sites);
    kl_table_free(tally);
    return lines;
}

struct kl_lines kl_owners_at(const struct kl_moment *moment, struct kl_sites *sites)
{
    struct kl_table tally = KL_TALLY;
    for (size_t index = 0; index < moment->blocks.count; index++) {
        const struct kl_cache_block *block = &moment->blocks.item[index];
        add_block(&tally, moment, block, (double)block->requested_bytes);
    }
    return finish(&tally, sites);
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

/* A segment stays until its last block goes. So its free bytes are shared out by how long each
 * block lives, not by size: a passing tensor beside a lasting one is hardly to blame. */
static double stranded_by(const struct kl_moment *moment, const struct occupancy *occupancy,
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

struct kl_lines kl_pinners_at(const struct kl_moment *moment, struct kl_sites *sites)
{
    struct occupancy *occupancy = kl_new(moment->segments.count, sizeof *occupancy);
    struct kl_table tally = KL_TALLY;
    for (size_t number = 0; number < moment->blocks.count; number++) {
        const struct kl_cache_block *block = &moment->blocks.item[number];
        for (size_t index = first_segment(moment, block); overlap(moment, index, block); index++) {
            occupancy[index].used_bytes += overlap(moment, index, block);
            occupancy[index].lifetimes += (double)(block->died - block->born);
        }
    }
    for (size_t number = 0; number < moment->blocks.count; number++) {
        const struct kl_cache_block *block = &moment->blocks.item[number];
        double stranded = stranded_by(moment, occupancy, block);
        if (stranded > 0)
            add_block(&tally, moment, block, stranded);
    }
    free(occupancy);
    return finish(&tally, sites);
}

#include "decoder/model/memory/gc_bursts.h"

enum {
    LEAST_ROUNDS = 2,
    LEAST_BLOCKS_WITHOUT_ROUNDS = 4, /* one operator may make up to three */
};

static void close_burst(struct kl_burst_row *row, bool has_rounds)
{
    uint64_t rounds = (uint64_t)row->last_round - row->first_round + 1;
    uint64_t iterations = has_rounds && rounds < row->blocks ? rounds : row->blocks;
    if (iterations < (has_rounds ? LEAST_ROUNDS : LEAST_BLOCKS_WITHOUT_ROUNDS))
        return;
    uint64_t stale = row->bytes - row->bytes / iterations;
    row->bursts++;
    if (stale > row->most_stale_bytes) {
        row->most_stale_bytes = stale;
        row->most_iterations = iterations;
    }
}

void kl_bursts_free_block(struct kl_table *bursts, const struct kl_cache_block *block,
                          uint64_t allocs, bool has_rounds)
{
    struct kl_burst_row *row = kl_table_get(bursts, block->stack);
    if (row->allocs != allocs || !row->blocks) {
        close_burst(row, has_rounds);
        row->allocs = allocs;
        row->bytes = row->blocks = 0;
        row->first_round = row->last_round = block->round;
    }
    row->bytes += block->requested_bytes;
    row->blocks++;
    row->first_round = block->round < row->first_round ? block->round : row->first_round;
    row->last_round = block->round > row->last_round ? block->round : row->last_round;
}

/* The interpreter collects everything as it exits, so a burst at the very end is no evidence. */
void kl_bursts_finish(struct kl_table *bursts, uint64_t allocs, bool has_rounds)
{
    for (size_t index = 0; index < bursts->count; index++) {
        struct kl_burst_row *row = kl_table_at(bursts, index);
        if (row->allocs != allocs)
            close_burst(row, has_rounds);
    }
}

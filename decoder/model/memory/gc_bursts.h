/* Tensors of several iterations from one stack that are freed all at once, as happens when Python's
 * garbage collector frees reference cycles. A burst is a series of frees with no allocation
 * between. */
#ifndef KL_MODEL_MEMORY_GC_BURSTS_H
#define KL_MODEL_MEMORY_GC_BURSTS_H

#include "decoder/base/table.h"
#include "decoder/model/memory/saved_state.h"

struct kl_burst_row {
    uint64_t stack;
    uint64_t bursts;
    uint64_t most_stale_bytes; /* in one burst: all but one iteration's worth */
    uint64_t most_iterations;

    /* The latest burst, which counts only once the job has allocated again. */
    uint64_t allocs;
    uint64_t bytes;
    uint64_t blocks;
    uint32_t first_round;
    uint32_t last_round;
};

#define KL_BURSTS KL_TABLE_OF(struct kl_burst_row)

/* `allocs` counts the device's allocations so far. Without rounds, each block is an iteration. */
void kl_bursts_free_block(struct kl_table *bursts, const struct kl_cache_block *block,
                          uint64_t allocs, bool has_rounds);
void kl_bursts_finish(struct kl_table *bursts, uint64_t allocs, bool has_rounds);

#endif

/* How much of each private pool was ever in use at once. */
#ifndef KL_MODEL_MEMORY_PRIVATE_POOLS_H
#define KL_MODEL_MEMORY_PRIVATE_POOLS_H

#include "decoder/base/table.h"
#include "decoder/model/memory/saved_state.h"

struct kl_pool_use {
    uint64_t id;
    uint64_t used_bytes;
    uint64_t peak_used_bytes;
    uint64_t captures;
    uint64_t latest_capture;
    uint64_t first_capture_bytes; /* the most in use during the first capture */
    bool is_older_than_window;
};

struct kl_pools {
    struct kl_table uses;
    uint64_t used_bytes;
    uint64_t peak_used_bytes; /* of all together */
};

/* `capture` is the number of the open capture, from 1, or 0 if none is open. */
void kl_pools_add_block(struct kl_pools *pools, const struct kl_cache_block *block,
                        uint64_t capture);
void kl_pools_remove_block(struct kl_pools *pools, const struct kl_cache_block *block);

#endif

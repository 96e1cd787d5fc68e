/* A bin's free blocks, in the order in which best fit meets them: by size, serial and address. */
#ifndef KL_REPLAY_FREE_LISTS_H
#define KL_REPLAY_FREE_LISTS_H

#include "decoder/replay/blocks.h"

/* One stream's share of the small or the large half of one pool. */
struct kl_bin {
    struct kl_free_lists *free_lists;           /* NULL until a block is free */
    KL_LIST(struct kl_replay_block *) unmapped; /* by address */
    uint64_t stream;
    uint32_t pool;
    bool is_small;
};

void kl_bin_free(struct kl_bin *bin);

/* Into or out of its bin, mapped or not. */
void kl_add_free_block(struct kl_replay_block *block);
void kl_remove_free_block(struct kl_replay_block *block);

/* These see only mapped blocks, and give NULL where there is none. */
struct kl_replay_block *kl_first_fit(const struct kl_bin *bin, uint64_t bytes);
struct kl_replay_block *kl_next_free(const struct kl_replay_block *block);

/* With NULL, returns the largest free block. */
struct kl_replay_block *kl_free_before(const struct kl_bin *bin,
                                       const struct kl_replay_block *block);

#endif

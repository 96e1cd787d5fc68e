/* The blocks of a replayed allocator. Each is part of a segment and is linked to its neighbours.
 * While free, a block is on one of its bin's free lists. */
#ifndef KL_REPLAY_BLOCKS_H
#define KL_REPLAY_BLOCKS_H

#include <stdbool.h>
#include <stdint.h>

#include "decoder/base/memory.h"

struct kl_replay_block {
    uint64_t address;
    uint64_t bytes;
    uint64_t serial;      /* goes before the address among blocks of one size; 0 until 2.12 */
    uint64_t idle_since;  /* in searches of its pool, for garbage collection */
    uint64_t range_start; /* if it is expandable; pages are counted from there */
    struct kl_replay_block *previous;
    struct kl_replay_block *next;
    struct kl_bin *bin;
    struct kl_replay_block *parent; /* these three are its place in a free list */
    struct kl_replay_block *child[2];
    uint16_t free_list;
    bool in_use;
    bool is_expandable;
    bool is_unmapped;
};

/* A zeroed one is ready for use. */
struct kl_block_store {
    struct kl_arena arena;
    struct kl_replay_block *spare;
};

struct kl_replay_block *kl_store_new_block(struct kl_block_store *store,
                                           struct kl_replay_block value);

static inline void kl_store_drop_block(struct kl_block_store *store, struct kl_replay_block *block)
{
    block->next = store->spare;
    store->spare = block;
}

static inline bool kl_is_split(const struct kl_replay_block *block)
{
    return block->previous || block->next;
}

/* Each cuts a block after `bytes`, and returns one part as a new block. The block must not be on a
 * free list. */
struct kl_replay_block *kl_cut_front(struct kl_block_store *store, struct kl_replay_block *block,
                                     uint64_t bytes);
struct kl_replay_block *kl_cut_back(struct kl_block_store *store, struct kl_replay_block *block,
                                    uint64_t bytes);

/* Merges the block with each neighbour that is free, and mapped or unmapped alike. The block must
 * not be on a free list. */
void kl_coalesce(struct kl_block_store *store, struct kl_replay_block *block);

#endif

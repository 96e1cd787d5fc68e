/* A model of PyTorch's caching allocator on one device, exact to the address.
 *
 * allocator.c serves allocations, release.c releases memory to the driver, and expandable.c maps
 * and unmaps pages. docs/whatif.md says which releases of PyTorch the model is checked against. */
#ifndef KL_REPLAY_ALLOCATOR_H
#define KL_REPLAY_ALLOCATOR_H

#include "decoder/model/memory/replay_script.h"
#include "decoder/replay/free_lists.h"
#include "decoder/replay/placement.h"

#define KL_NO_LIMIT UINT64_MAX

/* What differs between releases. */
struct kl_policy {
    enum {
        KL_TIES_BY_ADDRESS,
        KL_TIES_BY_BLOCK,   /* the older block object first */
        KL_TIES_BY_SEGMENT, /* the older segment first */
    } ties;
    bool expands_private_pools;
    bool whole_fraction_is_none; /* a memory fraction of 1 sets no cap */
    bool flushes_beside_pools;   /* only a capture stops an allocation retry, not any open pool */
    bool captures_keep_oversize; /* a capture stops the release of oversize blocks too */
};

struct kl_policy kl_policy_of(unsigned release);

struct kl_replay_pool {
    uint64_t users;
    uint64_t open_scopes;
    uint64_t traits;
};

struct kl_allocator {
    struct kl_policy policy;
    struct kl_conf conf;
    uint64_t cap_bytes;   /* from the memory fraction */
    uint64_t room_bytes;  /* what the driver would give */
    uint64_t range_bytes; /* of an expandable range, before it is rounded to pages */
    bool may_flush;
    /* Completes the frees that wait for other streams: all, or those of one pool. */
    void (*await_streams)(struct kl_allocator *allocator, uint32_t pool);

    struct kl_bin *bins; /* a small and a large one for each lane */
    size_t bin_count;
    struct kl_replay_pool *pools;
    struct kl_block_store store;
    struct kl_placement placement;
    uint64_t serials;
    uint64_t searches; /* of the default large pool, while garbage is collected */

    uint64_t requests;
    uint64_t digest;
    uint64_t reserved_bytes;
    uint64_t peak_reserved_bytes;
    uint64_t largest_block_bytes;
    uint64_t driver_allocs;
    uint64_t driver_frees;
    uint64_t retries;
};

static inline struct kl_bin *kl_bin_of(struct kl_allocator *allocator, uint32_t lane, bool is_small)
{
    return &allocator->bins[2 * (size_t)lane + is_small];
}

/* NULL on an OOM. */
struct kl_replay_block *kl_allocate(struct kl_allocator *allocator, uint32_t lane,
                                    uint64_t requested);
void kl_release(struct kl_allocator *allocator, struct kl_replay_block *block);

/* Takes just this range if it is free, and else the best fit, but never asks the driver. */
struct kl_replay_block *kl_restore(struct kl_allocator *allocator, uint32_t lane,
                                   struct kl_extent wanted);

/* For the default pool, 0, this also empties the private pools that have no user left. */
void kl_empty_cache(struct kl_allocator *allocator, uint32_t pool);

/* The rest is shared by the three files, and used to set up an initial state. */

struct kl_replay_block *kl_new_block(struct kl_allocator *allocator, struct kl_bin *bin,
                                     struct kl_extent extent);
struct kl_replay_block *kl_split(struct kl_allocator *allocator, struct kl_replay_block *block,
                                 uint64_t bytes);
struct kl_replay_block *kl_split_back(struct kl_allocator *allocator, struct kl_replay_block *block,
                                      uint64_t bytes);

/* Takes this range from a free block that is on no free list, and puts the rest on a free list. */
struct kl_replay_block *kl_carve(struct kl_allocator *allocator, struct kl_replay_block *block,
                                 struct kl_extent wanted);

void kl_count_segment(struct kl_allocator *allocator, enum kl_allocator_op op,
                      struct kl_extent extent);

static inline void kl_make_free(struct kl_allocator *allocator, struct kl_replay_block *block)
{
    block->idle_since = allocator->searches;
    kl_add_free_block(block);
}

void kl_collect_garbage(struct kl_allocator *allocator);
bool kl_release_oversize(struct kl_allocator *allocator, struct kl_bin *bin, uint64_t bytes);

uint64_t kl_page_bytes(const struct kl_allocator *allocator, const struct kl_bin *bin);

/* A free block of at least this size, on no free list, or NULL. */
struct kl_replay_block *kl_expand(struct kl_allocator *allocator, struct kl_bin *bin,
                                  uint64_t bytes);
void kl_unmap(struct kl_allocator *allocator, struct kl_replay_block *block);

#endif

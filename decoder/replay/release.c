/* The three ways in which the allocator releases memory: garbage collection, freeing oversize
 * blocks, and freeing all cached blocks. */
#include <stdlib.h>

#include "decoder/replay/allocator.h"

static bool is_whole_segment(const struct kl_replay_block *block)
{
    return !kl_is_split(block) && !block->is_expandable;
}

static uint64_t release_segment(struct kl_allocator *allocator, struct kl_replay_block *block)
{
    struct kl_extent extent = {block->address, block->bytes};
    kl_remove_free_block(block);
    kl_count_segment(allocator, KL_SEGMENT_FREE, extent);
    kl_vacate(&allocator->placement, extent.address);
    kl_store_drop_block(&allocator->store, block);
    return extent.bytes;
}

struct ages {
    uint64_t sum;
    uint64_t count;
};

/* Frees the default large pool's whole segments that have been unused for at least `least_age`
 * searches, and sums the ages of those that are left. */
static uint64_t sweep(struct kl_allocator *allocator, double least_age, struct ages *left)
{
    uint64_t freed = 0;
    *left = (struct ages){0};
    for (struct kl_bin *bin = allocator->bins; bin < allocator->bins + allocator->bin_count;
         bin++) {
        struct kl_replay_block *next = bin->pool || bin->is_small ? NULL : kl_first_fit(bin, 0);
        for (struct kl_replay_block *block = next; block; block = next) {
            next = kl_next_free(block);
            uint64_t age = allocator->searches - block->idle_since;
            if (is_whole_segment(block) && (double)age >= least_age) {
                freed += release_segment(allocator, block);
            } else if (!kl_is_split(block)) {
                left->sum += age;
                left->count++;
            }
        }
    }
    return freed;
}

void kl_collect_garbage(struct kl_allocator *allocator)
{
    uint64_t threshold =
        (uint64_t)(allocator->conf.collection_threshold * (double)allocator->cap_bytes);
    struct ages ages;
    if (allocator->reserved_bytes <= threshold)
        return;
    sweep(allocator, __builtin_inf(), &ages);
    while (allocator->reserved_bytes > threshold && ages.count &&
           sweep(allocator, (double)ages.sum / (double)ages.count, &ages))
        continue;
}

/* Frees one oversize block that is large enough, or else the largest few that add up to the size.
 * Those stay freed even if they fall short. */
bool kl_release_oversize(struct kl_allocator *allocator, struct kl_bin *bin, uint64_t bytes)
{
    uint64_t oversize = allocator->conf.max_split_bytes;
    if (oversize == KL_NO_MAX_SPLIT)
        return false;
    uint64_t wanted = bytes > oversize ? bytes : oversize;
    struct kl_replay_block *fit = kl_first_fit(bin, wanted);
    if (fit && is_whole_segment(fit))
        return release_segment(allocator, fit) != 0;
    uint64_t freed = 0;
    struct kl_replay_block *next = kl_free_before(bin, fit);
    for (struct kl_replay_block *block = next; block && block->bytes >= oversize && freed < wanted;
         block = next) {
        next = kl_free_before(bin, block);
        if (is_whole_segment(block))
            freed += release_segment(allocator, block);
    }
    return freed >= wanted;
}

static void empty_bin(struct kl_allocator *allocator, struct kl_bin *bin)
{
    KL_LIST(struct kl_replay_block *) expandable = {0};
    struct kl_replay_block *next = kl_first_fit(bin, 0);
    for (struct kl_replay_block *block = next; block; block = next) {
        next = kl_next_free(block);
        if (block->is_expandable)
            *KL_PUSH(&expandable) = block; /* NOLINT(bugprone-sizeof-expression): of pointers */
        else if (!kl_is_split(block))
            release_segment(allocator, block);
    }
    for (size_t index = 0; index < expandable.count; index++)
        kl_unmap(allocator, expandable.item[index]);
    free((void *)expandable.item);
}

void kl_empty_cache(struct kl_allocator *allocator, uint32_t pool)
{
    bool empties_default = !pool && allocator->may_flush;
    if (empties_default || (pool && !allocator->pools[pool].users))
        allocator->await_streams(allocator, pool);
    for (struct kl_bin *bin = allocator->bins; bin < allocator->bins + allocator->bin_count;
         bin++) {
        if (bin->pool ? !allocator->pools[bin->pool].users && (!pool || bin->pool == pool)
                      : empties_default)
            empty_bin(allocator, bin);
    }
}

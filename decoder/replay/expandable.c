/* Expandable segments: a bin has one long range of addresses, and maps its pages as it needs them.
 */
#include "decoder/replay/allocator.h"

uint64_t kl_page_bytes(const struct kl_allocator *allocator, const struct kl_bin *bin)
{
    return bin->is_small ? KL_SMALL_SEGMENT_BYTES : allocator->conf.large_segment_bytes;
}

static bool is_free(const struct kl_replay_block *block)
{
    return block && !block->in_use;
}

/* The start of the lowest series of free and unmapped blocks that is long enough. */
static struct kl_replay_block *find_stretch(struct kl_allocator *allocator, struct kl_bin *bin,
                                            uint64_t bytes)
{
    for (size_t index = 0; index < bin->unmapped.count; index++) {
        struct kl_replay_block *start = bin->unmapped.item[index];
        uint64_t length = 0;
        if (is_free(start->previous))
            start = start->previous;
        for (const struct kl_replay_block *block = start; is_free(block) && length < bytes;
             block = block->next)
            length += block->bytes;
        if (length >= bytes)
            return start;
    }
    uint64_t length = kl_round_up(allocator->range_bytes, kl_page_bytes(allocator, bin));
    if (length < bytes)
        return NULL;
    struct kl_replay_block *range = kl_new_block(
        allocator, bin, (struct kl_extent){kl_place_range(&allocator->placement), length});
    range->is_expandable = range->is_unmapped = true;
    range->range_start = range->address;
    kl_add_free_block(range);
    return range;
}

/* Maps the front of an unmapped block. The mapped part stays that block, and merges with its free
 * neighbours. */
static bool map(struct kl_allocator *allocator, struct kl_replay_block *block, uint64_t wanted)
{
    uint64_t bytes = kl_round_up(wanted, kl_page_bytes(allocator, block->bin));
    bytes = bytes < block->bytes ? bytes : block->bytes;
    if (allocator->reserved_bytes + bytes > allocator->room_bytes)
        return false;
    kl_remove_free_block(block);
    struct kl_extent offer = kl_take_offer(&allocator->placement);
    if (!kl_is_split(block) && offer.bytes)
        block->address = block->range_start = offer.address;
    kl_count_segment(allocator, KL_SEGMENT_MAP, (struct kl_extent){block->address, bytes});
    if (bytes < block->bytes)
        kl_add_free_block(kl_split_back(allocator, block, bytes));
    block->is_unmapped = false;
    kl_coalesce(&allocator->store, block);
    kl_make_free(allocator, block);
    return true;
}

struct kl_replay_block *kl_expand(struct kl_allocator *allocator, struct kl_bin *bin,
                                  uint64_t bytes)
{
    struct kl_replay_block *block = find_stretch(allocator, bin, bytes);
    if (!block || (block->is_unmapped && !map(allocator, block, bytes)))
        return NULL;
    while (block->bytes < bytes) {
        struct kl_replay_block *next = block->next;
        if (!map(allocator, next, bytes - block->bytes))
            return NULL;
        block = next;
    }
    kl_remove_free_block(block);
    return block;
}

/* Only whole pages are unmapped, and a range with no mapped page left is dropped. */
void kl_unmap(struct kl_allocator *allocator, struct kl_replay_block *block)
{
    uint64_t page_bytes = kl_page_bytes(allocator, block->bin);
    uint64_t offset = block->address - block->range_start;
    uint64_t start = kl_round_up(offset, page_bytes);
    uint64_t end = (offset + block->bytes) / page_bytes * page_bytes;
    if (start >= end)
        return;
    kl_remove_free_block(block);
    if (start > offset)
        kl_make_free(allocator, kl_split(allocator, block, start - offset));
    if (end - start < block->bytes)
        kl_make_free(allocator, kl_split_back(allocator, block, end - start));
    kl_count_segment(allocator, KL_SEGMENT_UNMAP, (struct kl_extent){block->address, block->bytes});
    block->is_unmapped = true;
    kl_coalesce(&allocator->store, block);
    if (kl_is_split(block))
        kl_add_free_block(block);
    else
        kl_store_drop_block(&allocator->store, block);
}

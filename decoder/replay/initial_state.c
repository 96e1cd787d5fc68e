#include "decoder/replay/initial_state.h"

#include <stdlib.h>

/* The allocation of a segment or a block, for sorting by age. */
struct birth {
    int64_t ns;
    uint64_t rank; /* decides where the times do not */
    const struct kl_initial_segment *segment;
    const struct kl_cache_block *block; /* NULL for the segment itself */
};

static int oldest_first(const void *left, const void *right)
{
    const struct birth *one = left;
    const struct birth *other = right;
    int order = KL_DESCENDING(other->ns, one->ns);
    if (!order)
        order = KL_DESCENDING(other->rank, one->rank);
    if (!order)
        order = KL_DESCENDING(!one->block, !other->block);
    return order || !one->block ? order : KL_DESCENDING(other->block->address, one->block->address);
}

/* A snapshot has no times for its initial segments, but the driver placed them in one direction. */
static struct birth *births_of(const struct kl_replay_script *script, bool descends,
                               bool with_blocks, size_t *count)
{
    size_t segment_count = script->initial_segments.count;
    *count = segment_count + (with_blocks ? script->initial_blocks.count : 0);
    struct birth *births = kl_new(*count, sizeof *births);
    for (size_t index = 0; index < *count; index++) {
        const struct kl_initial_block *held =
            index < segment_count ? NULL : &script->initial_blocks.item[index - segment_count];
        size_t place = held ? held->segment : index;
        const struct kl_initial_segment *segment = &script->initial_segments.item[place];
        bool reversed = descends && !segment->segment.is_page;
        births[index] = (struct birth){held ? held->block.born_ns : segment->segment.born_ns,
                                       reversed ? segment_count - place : place, segment,
                                       held ? &held->block : NULL};
    }
    kl_sort(births, *count, sizeof *births, oldest_first);
    return births;
}

static struct kl_bin *bin_of(struct kl_allocator *allocator, const struct kl_initial_segment *held)
{
    return kl_bin_of(allocator, held->lane, held->segment.bytes == KL_SMALL_SEGMENT_BYTES);
}

/* The unmapped block that a page lies in, which is a new range if there is none. */
static struct kl_replay_block *unmapped_around(struct kl_allocator *allocator,
                                               const struct kl_initial_segment *page)
{
    struct kl_bin *bin = bin_of(allocator, page);
    uint64_t address = page->segment.address;
    for (size_t index = 0; index < bin->unmapped.count; index++) {
        struct kl_replay_block *block = bin->unmapped.item[index];
        if (address >= block->address &&
            address + page->segment.bytes <= block->address + block->bytes) {
            kl_remove_free_block(block);
            return block;
        }
    }
    uint64_t length = kl_round_up(allocator->range_bytes, page->segment.bytes);
    uint64_t start =
        address + page->segment.bytes - page->range_start <= length ? page->range_start : address;
    struct kl_replay_block *range = kl_new_block(allocator, bin, (struct kl_extent){start, length});
    range->is_expandable = range->is_unmapped = true;
    range->range_start = start;
    return range;
}

static void restore_segment(struct kl_allocator *allocator, const struct kl_initial_segment *held)
{
    struct kl_extent extent = {held->segment.address, held->segment.bytes};
    allocator->reserved_bytes += extent.bytes;
    if (!held->segment.is_page) {
        kl_occupy(&allocator->placement, extent);
        kl_make_free(allocator, kl_new_block(allocator, bin_of(allocator, held), extent));
        return;
    }
    struct kl_replay_block *block = unmapped_around(allocator, held);
    if (block->address < extent.address)
        kl_add_free_block(kl_split(allocator, block, extent.address - block->address));
    if (extent.bytes < block->bytes)
        kl_add_free_block(kl_split_back(allocator, block, extent.bytes));
    block->is_unmapped = false;
    kl_coalesce(&allocator->store, block);
    kl_make_free(allocator, block);
}

static bool holds(const struct kl_replay_block *block, struct kl_extent extent)
{
    return block && !block->in_use && !block->is_unmapped && extent.address >= block->address &&
           extent.address + extent.bytes <= block->address + block->bytes;
}

static void restore(struct kl_allocator *allocator, const struct kl_replay_script *script,
                    bool only_private, struct kl_replay_block **slots)
{
    size_t count = 0;
    struct birth *births = births_of(script, script->ascents < 0, false, &count);
    for (size_t index = 0; index < count; index++) {
        if (!only_private || births[index].segment->segment.pool)
            restore_segment(allocator, births[index].segment);
    }
    free(births);
    /* Blocks come by address, so most lie just after the one before. */
    struct kl_replay_block *last = NULL;
    for (size_t index = 0; index < script->initial_blocks.count; index++) {
        const struct kl_initial_block *held = &script->initial_blocks.item[index];
        struct kl_extent extent = {held->block.address, held->block.bytes};
        if (only_private && !held->block.pool)
            continue;
        if (last && holds(last->next, extent)) {
            kl_remove_free_block(last->next);
            last = kl_carve(allocator, last->next, extent);
        } else {
            last = kl_restore(allocator, script->initial_segments.item[held->segment].lane, extent);
        }
        slots[held->block.slot] = last;
    }
    allocator->peak_reserved_bytes = allocator->reserved_bytes;
}

void kl_init_as_recorded(struct kl_allocator *allocator, const struct kl_replay_script *script,
                         struct kl_replay_block **slots)
{
    restore(allocator, script, false, slots);
}

bool kl_init_rebuilt(struct kl_allocator *allocator, const struct kl_replay_script *script,
                     const uint32_t *lanes, struct kl_replay_block **slots)
{
    size_t count = 0;
    struct birth *births = births_of(script, script->ascents < 0, true, &count);
    bool fits = true;
    restore(allocator, script, true, slots);
    for (const struct birth *birth = births; birth < births + count && fits; birth++) {
        const struct kl_segment *segment = &birth->segment->segment;
        bool had_own_request = !segment->is_page && segment->bytes >= KL_OWN_SEGMENT_BYTES &&
                               segment->bytes != script->conf.large_segment_bytes;
        if (segment->pool || !(birth->block || had_own_request))
            continue;
        struct kl_replay_block *block =
            kl_allocate(allocator, lanes[birth->segment->lane],
                        birth->block ? birth->block->requested_bytes : segment->bytes);
        fits = block != NULL;
        if (birth->block)
            slots[birth->block->slot] = block;
        else if (block)
            kl_release(allocator, block);
    }
    free(births);
    return fits;
}

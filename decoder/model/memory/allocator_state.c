#include "decoder/model/memory/allocator_state.h"

#include <stdlib.h>

#include "decoder/model/memory/roles.h"
#include "decoder/model/memory/usage_series.h"
#include "decoder/read/allocator_conf.h"

enum {
    LEAST_PAGE_BYTES = 2 << 20,
    MAX_SEGMENTS = 1 << 18, /* 512 GiB in the smallest pages */
    /* Reserved memory within 1/PEAK_BAND of its peak counts as the peak, so that one more small
     * segment at an idle moment does not displace the moment that mattered. */
    PEAK_BAND = 50,
};

#define MAX_ADDRESS ((uint64_t)1 << 56)

void kl_cache_init(struct kl_cache *cache)
{
    *cache = (struct kl_cache){.valid = true, .blocks = KL_TABLE_OF(struct kl_cache_block)};
}

size_t kl_segment_index(const struct kl_segment *segments, size_t count, uint64_t address)
{
    size_t low = 0;
    for (; count > 1; count -= count / 2) {
        const struct kl_segment *middle = &segments[low + count / 2 - 1];
        low += middle->address + middle->bytes <= address ? count / 2 : 0;
    }
    return low + (count && segments[low].address + segments[low].bytes <= address);
}

/* The search is a tenth of a decode, and nearby addresses nearly always have the same answer. */
static inline uint32_t *hint_for(struct kl_cache *cache, uint64_t address)
{
    return &cache->segment_hint[address / LEAST_PAGE_BYTES % KL_SEGMENT_HINTS];
}

static inline uint64_t *free_part(struct kl_cache_breakdown *usage,
                                  const struct kl_segment *segment)
{
    if (segment->pool)
        return &usage->private_bytes;
    return segment->used_bytes ? &usage->inactive_split_bytes : &usage->reusable_bytes;
}

/* Adds bytes to a segment's used bytes, or subtracts them. False if they do not fit. */
static KL_ALWAYS_INLINE bool use_part(struct kl_cache *cache, struct kl_segment *segment,
                                      uint64_t bytes, bool taking)
{
    uint64_t used_before = segment->used_bytes;
    if (bytes > (taking ? segment->bytes - used_before : used_before))
        return false;
    segment->used_bytes = taking ? used_before + bytes : used_before - bytes;
    uint64_t free_change = taking ? -bytes : bytes;
    if (segment->pool) {
        cache->usage.private_bytes += free_change;
        return true;
    }
    bool turns = !(taking ? used_before : segment->used_bytes);
    uint64_t reusable_change = turns ? (taking ? -segment->bytes : segment->bytes) : 0;
    cache->usage.reusable_bytes += reusable_change;
    cache->usage.inactive_split_bytes += free_change - reusable_change;
    return true;
}

static __attribute__((noinline)) bool occupy_pages(struct kl_cache *cache,
                                                   struct kl_cache_block *block, bool taking)
{
    uint64_t at = block->address;
    uint64_t end = at + block->bytes;
    size_t index = kl_segment_index(cache->segments.item, cache->segments.count, at);
    *hint_for(cache, at) = (uint32_t)index;
    for (; at < end; index++) {
        if (index == cache->segments.count || cache->segments.item[index].address > at)
            return false;
        struct kl_segment *segment = &cache->segments.item[index];
        uint64_t segment_end = segment->address + segment->bytes;
        uint64_t bytes = (end < segment_end ? end : segment_end) - at;
        if (!use_part(cache, segment, bytes, taking))
            return false;
        block->pool = segment->pool;
        at += bytes;
    }
    return true;
}

/* Does that for the segment or the pages under a block. */
static KL_ALWAYS_INLINE bool occupy(struct kl_cache *cache, struct kl_cache_block *block,
                                    bool taking)
{
    uint32_t hint = *hint_for(cache, block->address);
    if (hint >= cache->segments.count)
        return occupy_pages(cache, block, taking);
    struct kl_segment *segment = &cache->segments.item[hint];
    if (block->address < segment->address ||
        block->address + block->bytes > segment->address + segment->bytes)
        return occupy_pages(cache, block, taking);
    block->pool = segment->pool;
    return use_part(cache, segment, block->bytes, taking);
}

static inline void retire_block(struct kl_cache *cache, struct kl_cache_block *block)
{
    block->died = cache->ordinal;
    if (cache->series)
        kl_usage_add_lifetime(cache->series,
                              (struct kl_block_lifetime){block->born, block->died, block->freed,
                                                         block->address, block->bytes, block->stack,
                                                         .is_segment = false});
    if (block->born > cache->latest_mark)
        return;
    for (struct kl_moment *moment = cache->moment; moment < cache->moment + KL_MOMENTS; moment++) {
        if (block->born <= moment->ordinal)
            *KL_PUSH(&moment->blocks) = *block;
    }
}

static void retire_segment(struct kl_cache *cache, const struct kl_segment *segment)
{
    if (cache->series)
        kl_usage_add_lifetime(cache->series,
                              (struct kl_block_lifetime){segment->born, cache->ordinal, 0,
                                                         segment->address, segment->bytes,
                                                         segment->stack, true, segment->pool != 0});
    for (struct kl_moment *moment = cache->moment; moment < cache->moment + KL_MOMENTS; moment++) {
        if (segment->born <= moment->ordinal)
            *KL_PUSH(&moment->segments) = *segment;
    }
}

static void retire_all(struct kl_cache *cache)
{
    cache->ordinal++;
    cache->touched = NULL;
    kl_roles_settle_all(cache->roles);
    for (size_t index = 0; index < cache->blocks.count; index++) {
        struct kl_cache_block *block = kl_table_at(&cache->blocks, index);
        block->waited_ns = 0;
        retire_block(cache, block);
    }
    for (size_t index = 0; index < cache->segments.count; index++)
        retire_segment(cache, &cache->segments.item[index]);
    kl_table_clear(&cache->blocks);
    cache->segments.count = 0;
    cache->usage = (struct kl_cache_breakdown){0};
    cache->unmapped_bytes = 0;
}

static struct kl_moment *mark(struct kl_cache *cache, enum kl_moment_kind kind,
                              const struct kl_event *event)
{
    struct kl_moment *moment = &cache->moment[kind];
    moment->ordinal = cache->latest_mark = cache->ordinal;
    moment->is_whole = cache->valid;
    moment->ns = event->ns;
    moment->usage = cache->usage;
    moment->stack = event->record.stack;
    moment->request_bytes = event->record.field[KL_BYTES];
    moment->device_free_bytes = KL_UNKNOWN;
    moment->unmapped_bytes = cache->unmapped_bytes;
    moment->blocks.count = 0;
    moment->tensors.count = 0;
    moment->segments.count = 0;
    moment->foreign.count = 0;
    return moment;
}

void kl_cache_mark(struct kl_cache *cache, enum kl_moment_kind kind, const struct kl_event *event)
{
    cache->ordinal++;
    mark(cache, kind, event);
}

static inline void raise_to(uint64_t *peak, uint64_t value)
{
    if (value > *peak)
        *peak = value;
}

static inline void note_peaks(struct kl_cache *cache, const struct kl_event *event)
{
    const struct kl_cache_breakdown *now = &cache->usage;
    const struct kl_cache_breakdown *held = &cache->moment[KL_AT_PEAK].usage;
    raise_to(&cache->peak_live_bytes, now->live_bytes);
    raise_to(&cache->peak_allocated_bytes, now->live_bytes + now->rounding_bytes);
    raise_to(&cache->peak_used_bytes, kl_used_bytes(now));
    if (now->pending_bytes > cache->moment[KL_AT_BACKLOG].usage.pending_bytes)
        mark(cache, KL_AT_BACKLOG, event);
    raise_to(&cache->peak_reserved_bytes, now->reserved_bytes);
    uint64_t band = cache->peak_reserved_bytes - cache->peak_reserved_bytes / PEAK_BAND;
    if (now->reserved_bytes >= band &&
        (held->reserved_bytes < band || kl_used_bytes(now) > kl_used_bytes(held)))
        mark(cache, KL_AT_PEAK, event);
}

static bool allocate(struct kl_cache *cache, const struct kl_event *event)
{
    const uint64_t *field = event->record.field;
    uint64_t requested = cache->reports_only ? field[KL_BLOCK_BYTES] : field[KL_BYTES];
    uint64_t rounded = kl_round_up(requested, KL_BLOCK_GRANULE);
    uint64_t bytes = field[KL_BLOCK_BYTES] ? field[KL_BLOCK_BYTES] : rounded;
    struct kl_cache_block *block = kl_table_get(&cache->blocks, field[KL_ADDRESS]);
    if (block->born || !requested || bytes < requested || bytes > MAX_ADDRESS)
        return false;
    cache->touched = block;
    block->requested_bytes = requested;
    block->bytes = bytes;
    block->born = cache->ordinal;
    block->born_ns = event->ns;
    block->stack = event->record.stack;
    cache->usage.live_bytes += requested;
    cache->usage.rounding_bytes += bytes - requested;
    cache->in_empty_cache = false;
    cache->under_pressure = false;
    if (!cache->reports_only && !occupy(cache, block, true))
        return false;
    if (event->signal == KL_HAPPENED)
        note_peaks(cache, event);
    else
        raise_to(&cache->earlier_used_bytes, kl_used_bytes(&cache->usage));
    return true;
}

static inline void request_free(struct kl_cache *cache, struct kl_cache_block *block, int64_t ns)
{
    block->freed = cache->ordinal;
    block->waited_ns = ns;
    kl_roles_note_free(cache->roles, block);
    cache->usage.live_bytes -= block->requested_bytes;
    cache->usage.rounding_bytes -= block->bytes - block->requested_bytes;
    cache->usage.pending_bytes += block->bytes;
}

static bool release(struct kl_cache *cache, const struct kl_event *event)
{
    struct kl_cache_block *block = kl_table_find(&cache->blocks, event->record.field[KL_ADDRESS]);
    if (!block || block->freed)
        return false;
    cache->touched = block;
    request_free(cache, block, event->ns);
    return true;
}

static bool complete(struct kl_cache *cache, const struct kl_event *event)
{
    struct kl_cache_block *listed = kl_table_find(&cache->blocks, event->record.field[KL_ADDRESS]);
    if (!listed)
        return false;
    struct kl_cache_block *block = cache->touched = &cache->gone;
    *block = *listed;
    kl_table_remove(&cache->blocks, listed);
    if (!block->freed)
        request_free(cache, block, event->ns);
    cache->usage.pending_bytes -= block->bytes;
    bool fitted = cache->reports_only || occupy(cache, block, false);
    block->waited_ns = event->ns - block->waited_ns;
    retire_block(cache, block);
    return fitted;
}

static bool add_segments(struct kl_cache *cache, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    uint64_t address = record->field[KL_ADDRESS];
    uint64_t bytes = record->field[KL_BYTES];
    uint64_t unit = bytes;
    if (record->op == KL_SEGMENT_MAP)
        unit = record->field[KL_PAGE_BYTES] ? record->field[KL_PAGE_BYTES] : LEAST_PAGE_BYTES;
    if (!bytes || bytes > MAX_ADDRESS || bytes % unit ||
        cache->segments.count + bytes / unit > MAX_SEGMENTS)
        return false;
    size_t added = bytes / unit;
    size_t index = kl_segment_index(cache->segments.item, cache->segments.count, address);
    if (index < cache->segments.count && cache->segments.item[index].address < address + bytes)
        return false;
    cache->segments.item = kl_grow(cache->segments.item, &cache->segments.capacity,
                                   cache->segments.count + added, sizeof *cache->segments.item);
    struct kl_segment *first = &cache->segments.item[index];
    memmove(first + added, first, (cache->segments.count - index) * sizeof *first);
    cache->segments.count += added;
    for (size_t page = 0; page < added; page++)
        first[page] = (struct kl_segment){
            .address = address + page * unit,
            .bytes = unit,
            .pool = record->field[KL_POOL],
            .born = cache->ordinal,
            .stream = record->field[KL_STREAM],
            .born_ns = event->ns,
            .stack = record->stack,
            .is_page = record->op == KL_SEGMENT_MAP,
        };
    *free_part(&cache->usage, first) += bytes;
    cache->usage.reserved_bytes += bytes;
    cache->expandable |= record->op == KL_SEGMENT_MAP;
    return true;
}

/* A new segment counts as an allocation retry if the allocator has just freed its cached blocks
 * without empty_cache(), or the driver has just failed an allocation. */
static bool grow(struct kl_cache *cache, const struct kl_event *event)
{
    if (cache->under_pressure && event->signal == KL_HAPPENED) {
        cache->retries++;
        if (cache->usage.inactive_split_bytes >=
            cache->moment[KL_AT_RETRY].usage.inactive_split_bytes)
            mark(cache, KL_AT_RETRY, event);
        cache->ordinal++;
    }
    cache->under_pressure = false;
    return add_segments(cache, event);
}

static bool remove_segments(struct kl_cache *cache, uint64_t address, uint64_t bytes)
{
    size_t first = kl_segment_index(cache->segments.item, cache->segments.count, address);
    size_t end = first;
    uint64_t found = 0;
    for (; end < cache->segments.count && found < bytes; end++) {
        const struct kl_segment *segment = &cache->segments.item[end];
        if (segment->address != address + found || segment->used_bytes)
            return false;
        found += segment->bytes;
    }
    if (!bytes || found != bytes)
        return false;
    for (size_t index = first; index < end; index++) {
        const struct kl_segment *segment = &cache->segments.item[index];
        *free_part(&cache->usage, segment) -= segment->bytes;
        cache->unmapped_bytes -= segment->unmapped_bytes;
        retire_segment(cache, segment);
        cache->released_pool = segment->pool;
    }
    memmove(&cache->segments.item[first], &cache->segments.item[end],
            (cache->segments.count - end) * sizeof *cache->segments.item);
    cache->segments.count -= end - first;
    cache->usage.reserved_bytes -= bytes;
    cache->under_pressure |= !cache->in_empty_cache;
    return true;
}

static bool fail(struct kl_cache *cache, const struct kl_event *event)
{
    struct kl_moment *moment = mark(cache, KL_AT_FAILURE, event);
    if (event->record.op == KL_ALLOCATOR_OOM)
        moment->device_free_bytes = event->record.field[KL_DEVICE_FREE_BYTES];
    cache->under_pressure = false;
    cache->in_empty_cache = false;
    return true;
}

static __attribute__((noinline)) bool apply_rarer(struct kl_cache *cache,
                                                  const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    switch (record->op) {
    case KL_SEGMENT_ALLOC:
    case KL_SEGMENT_MAP:
        return grow(cache, event);
    case KL_SEGMENT_FREE:
    case KL_SEGMENT_UNMAP:
        return remove_segments(cache, record->field[KL_ADDRESS], record->field[KL_BYTES]);
    case KL_ALLOCATOR_OOM:
    case KL_REPORTED_OOM:
        return fail(cache, event);
    default:
        return true;
    }
}

/* False if the event contradicts the state. */
static inline bool apply(struct kl_cache *cache, const struct kl_event *event)
{
    unsigned op = event->record.op;
    if (op == KL_TENSOR_FREE_REQUESTED)
        return release(cache, event);
    if (op == KL_TENSOR_FREE_COMPLETED || op == KL_REPORTED_FREE)
        return complete(cache, event);
    if (op == KL_TENSOR_ALLOC || op == KL_REPORTED_ALLOC)
        return allocate(cache, event);
    return apply_rarer(cache, event);
}

void kl_cache_apply(struct kl_cache *cache, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    bool is_out_of_order = false;
    if (event->signal == KL_HAPPENED || record->op == KL_ALLOCATOR_POSITION) {
        is_out_of_order = record->sequence != cache->sequence + 1 && cache->has_sequence;
        cache->has_sequence = true;
        cache->sequence = record->sequence;
    }
    if (record->op >= KL_ALLOCATOR_OOM) {
        cache->failures += record->op == KL_ALLOCATOR_OOM || record->op == KL_REPORTED_OOM;
        cache->reports_only |=
            cache->valid && record->op >= KL_REPORTED_ALLOC && record->op <= KL_REPORTED_OOM;
    }
    if (!cache->valid)
        return;
    if (cache->reports_only)
        cache->usage.reserved_bytes = record->field[KL_TOTAL_RESERVED];
    cache->ordinal++;
    cache->touched = NULL;
    if (is_out_of_order || record->field[KL_ADDRESS] > MAX_ADDRESS ||
        record->field[KL_BYTES] > MAX_ADDRESS || !apply(cache, event))
        kl_cache_invalidate(cache);
}

bool kl_cache_remap(struct kl_cache *cache, uint64_t address, uint64_t bytes, bool is_mapped)
{
    size_t index = kl_segment_index(cache->segments.item, cache->segments.count, address);
    struct kl_segment *segment =
        index < cache->segments.count ? &cache->segments.item[index] : NULL;
    if (!segment || segment->address > address || segment->is_page)
        return false;
    uint64_t most = is_mapped ? segment->unmapped_bytes : segment->bytes - segment->unmapped_bytes;
    uint64_t change = bytes < most ? bytes : most;
    segment->unmapped_bytes += is_mapped ? -change : change;
    cache->unmapped_bytes += is_mapped ? -change : change;
    return true;
}

void kl_cache_invalidate(struct kl_cache *cache)
{
    retire_all(cache);
    cache->valid = false;
    cache->was_ever_invalid = true;
}

void kl_cache_begin_state(struct kl_cache *cache)
{
    retire_all(cache);
    cache->valid = true;
    cache->has_sequence = false;
    cache->under_pressure = false;
}

void kl_cache_end_state(struct kl_cache *cache, int64_t ns)
{
    cache->under_pressure = false;
    if (cache->valid && cache->usage.reserved_bytes)
        note_peaks(cache, &(struct kl_event){.ns = ns});
}

static int by_address(const void *left, const void *right)
{
    return KL_DESCENDING(((const struct kl_segment *)right)->address,
                         ((const struct kl_segment *)left)->address);
}

void kl_cache_finish(struct kl_cache *cache)
{
    retire_all(cache);
    for (struct kl_moment *moment = cache->moment; moment < cache->moment + KL_MOMENTS; moment++)
        kl_sort(moment->segments.item, moment->segments.count, sizeof *moment->segments.item,
                by_address);
}

void kl_cache_free(struct kl_cache *cache)
{
    kl_table_free(&cache->blocks);
    free(cache->segments.item);
    for (struct kl_moment *moment = cache->moment; moment < cache->moment + KL_MOMENTS; moment++) {
        free(moment->blocks.item);
        free(moment->tensors.item);
        free(moment->segments.item);
        free(moment->foreign.item);
    }
}

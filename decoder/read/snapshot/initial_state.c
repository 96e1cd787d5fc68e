#include "decoder/read/snapshot/initial_state.h"

#define GRANULE KL_SMALL_SEGMENT_BYTES /* every page is a multiple of it */

enum {
    MAX_GRANULES = 1 << 20, /* 2 TiB */
    MAX_BLOCKS = 1 << 24,
};

/* Each table holds, by address, the event that would create the block, segment or granule. */
struct rewinder {
    const struct kl_conf *conf;
    struct kl_table blocks; /* `op` tells a pending free */
    struct kl_table segments;
    struct kl_table granules; /* of mapped ranges; `detail` is the page size */
    struct kl_table small;    /* the granules that ever hold a small block */
    uint64_t work;            /* granules that may still be visited */
};

static void put(struct kl_table *table, struct kl_snapshot_event thing)
{
    *(struct kl_snapshot_event *)kl_table_get(table, thing.address) = thing;
}

/* Returns the pool that the entry was in. */
static uint64_t drop(struct kl_table *table, uint64_t address)
{
    struct kl_snapshot_event *thing = kl_table_find(table, address);
    uint64_t pool = thing ? thing->pool : 0;
    if (thing)
        kl_table_remove(table, thing);
    return pool;
}

static uint64_t page_bytes(const struct rewinder *rewinder, uint64_t bytes, bool is_small)
{
    uint64_t large = rewinder->conf->large_segment_bytes;
    return is_small || bytes % large ? GRANULE : large;
}

static bool may_visit(struct rewinder *rewinder, uint64_t bytes)
{
    uint64_t count = bytes / GRANULE;
    bool may = count <= rewinder->work && rewinder->granules.count + count <= MAX_GRANULES;
    rewinder->work -= may ? count : 0;
    return may;
}

static bool map(struct rewinder *rewinder, struct kl_snapshot_event range, bool is_small)
{
    uint64_t end = range.address + range.bytes;
    if (!may_visit(rewinder, range.bytes))
        return false;
    for (uint64_t at = range.address; at < end && !is_small; at += GRANULE)
        is_small = kl_table_find(&rewinder->small, at / GRANULE) != NULL;
    range.op = KL_SEGMENT_MAP;
    range.detail = page_bytes(rewinder, range.bytes, is_small);
    for (range.bytes = GRANULE; range.address < end; range.address += GRANULE)
        put(&rewinder->granules, range);
    return true;
}

static bool unmap(struct rewinder *rewinder, struct kl_snapshot_event *range)
{
    if (range->bytes / GRANULE > MAX_GRANULES)
        return false;
    for (uint64_t done = 0; done < range->bytes; done += GRANULE) {
        struct kl_snapshot_event *granule =
            kl_table_find(&rewinder->granules, range->address + done);
        if (!granule)
            break;
        range->pool = range->pool ? range->pool : granule->pool;
        kl_table_remove(&rewinder->granules, granule);
    }
    range->detail = page_bytes(rewinder, range->bytes, false);
    return true;
}

/* Blocks tile their segment, which gives their addresses in the schemas that have none. */
static bool take_segment(struct rewinder *rewinder, const struct kl_objects *objects,
                         const struct kl_snapshot_segment *segment)
{
    struct kl_snapshot_event thing = {segment->address, segment->bytes, segment->stream,
                                      segment->pool, .stack = segment->stack};
    kl_values blocks = kl_items_of(objects, segment->blocks);
    if (blocks.count > rewinder->work || rewinder->blocks.count + blocks.count > MAX_BLOCKS ||
        (segment->is_expandable && !map(rewinder, thing, segment->is_small)))
        return false;
    rewinder->work -= blocks.count;
    thing.op = KL_SEGMENT_ALLOC;
    if (!segment->is_expandable)
        put(&rewinder->segments, thing);
    for (size_t index = 0; index < blocks.count; index++) {
        if (kl_tag_of(blocks.item[index]) != KL_TAG_BLOCK)
            continue;
        const struct kl_snapshot_block *block =
            &objects->blocks.item[kl_payload(blocks.item[index], KL_TAG_BLOCK)];
        thing.op = block->pending ? KL_TENSOR_FREE_REQUESTED : KL_TENSOR_ALLOC;
        thing.bytes = block->requested_bytes ? block->requested_bytes : block->bytes;
        thing.detail = block->bytes;
        thing.stack = block->stack;
        if (block->in_use)
            put(&rewinder->blocks, thing);
        thing.address += block->bytes;
    }
    return true;
}

/* A free's stack may be that of the free, so it says nothing of the block's owner. */
static void revive(struct rewinder *rewinder, struct kl_snapshot_event release)
{
    struct kl_snapshot_event *block = kl_table_get(&rewinder->blocks, release.address);
    if (!block->bytes)
        *block =
            (struct kl_snapshot_event){release.address, release.bytes, .stream = release.stream};
    block->op = release.op == KL_TENSOR_FREE_COMPLETED ? KL_TENSOR_FREE_REQUESTED : KL_TENSOR_ALLOC;
}

static bool undo(struct rewinder *rewinder, struct kl_snapshot_event *event)
{
    struct kl_snapshot_event before = {event->address, event->bytes, event->stream, event->pool,
                                       .op = KL_SEGMENT_ALLOC};
    uint64_t pool = 0;
    switch (event->op) {
    case KL_TENSOR_ALLOC:
        drop(&rewinder->blocks, event->address);
        return true;
    case KL_TENSOR_FREE_REQUESTED:
    case KL_TENSOR_FREE_COMPLETED:
        revive(rewinder, *event);
        return true;
    case KL_SEGMENT_ALLOC:
        pool = drop(&rewinder->segments, event->address);
        event->pool = event->pool ? event->pool : pool;
        return true;
    case KL_SEGMENT_FREE:
        put(&rewinder->segments, before);
        return true;
    case KL_SEGMENT_MAP:
        return unmap(rewinder, event);
    case KL_SEGMENT_UNMAP:
        return map(rewinder, before, false);
    default:
        return true;
    }
}

static int by_address(const void *left, const void *right)
{
    return KL_DESCENDING(((const struct kl_snapshot_event *)right)->address,
                         ((const struct kl_snapshot_event *)left)->address);
}

static bool continues_page(const struct kl_snapshot_event *page,
                           const struct kl_snapshot_event *granule)
{
    return page->op == KL_SEGMENT_MAP && page->bytes < page->detail &&
           page->address + page->bytes == granule->address;
}

/* Empties the table into the initial state. */
static void restate(kl_snapshot_events *initial_state, struct kl_table *table)
{
    kl_sort(table->entries, table->count, table->entry_bytes, by_address);
    for (size_t index = 0; index < table->count; index++) {
        struct kl_snapshot_event thing = *(struct kl_snapshot_event *)kl_table_at(table, index);
        bool pending = thing.op == KL_TENSOR_FREE_REQUESTED;
        if (index && continues_page(&initial_state->item[initial_state->count - 1], &thing)) {
            initial_state->item[initial_state->count - 1].bytes += GRANULE;
            continue;
        }
        if (pending) {
            *KL_PUSH(initial_state) = thing;
            initial_state->item[initial_state->count - 1].op = KL_TENSOR_ALLOC;
        }
        *KL_PUSH(initial_state) = thing;
    }
    kl_table_free(table);
}

static void note_small_granules(struct rewinder *rewinder, const kl_snapshot_events *events)
{
    bool unmaps = false;
    for (size_t index = 0; index < events->count && !unmaps; index++)
        unmaps = events->item[index].op == KL_SEGMENT_UNMAP;
    for (size_t index = 0; index < events->count && unmaps; index++) {
        const struct kl_snapshot_event *event = &events->item[index];
        if (event->op <= KL_TENSOR_FREE_COMPLETED && event->bytes <= KL_SMALL_REQUEST_BYTES)
            kl_table_get(&rewinder->small, event->address / GRANULE);
    }
}

bool kl_find_initial_state(struct kl_device_history *history, const struct kl_objects *objects,
                           kl_values segments, unsigned device, const struct kl_conf *conf)
{
    struct kl_table empty = KL_TABLE_OF(struct kl_snapshot_event);
    struct rewinder rewinder = {conf,
                                empty,
                                empty,
                                empty,
                                KL_TABLE_OF(uint64_t),
                                MAX_BLOCKS + 1024 * history->events.count};
    bool plausible = true;
    for (size_t index = 0; index < segments.count && plausible; index++) {
        const struct kl_snapshot_segment *segment =
            &objects->segments.item[kl_payload(segments.item[index], KL_TAG_SEGMENT)];
        plausible = segment->device != device || take_segment(&rewinder, objects, segment);
    }
    note_small_granules(&rewinder, &history->events);
    for (size_t index = history->events.count; index-- && plausible;)
        plausible = undo(&rewinder, &history->events.item[index]);
    restate(&history->initial_state, &rewinder.segments);
    restate(&history->initial_state, &rewinder.granules);
    restate(&history->initial_state, &rewinder.blocks);
    kl_table_free(&rewinder.small);
    return plausible;
}

/* Infers what a Kernalin trace states and a snapshot does not. */
#include "decoder/read/snapshot/initial_state.h"

#include <string.h>

/* Large blocks are longer than this, so no two begin in one window. */
#define WINDOW KL_SMALL_REQUEST_BYTES

struct edge {
    uint64_t key;
    uint64_t value;
};

struct layout {
    const struct kl_conf *conf;
    struct kl_table block_starts;   /* by window */
    struct kl_table segment_starts; /* with the size */
    struct kl_table segment_ends;
};

static void set_edge(struct kl_table *table, uint64_t key, uint64_t value)
{
    struct edge *edge = value ? kl_table_get(table, key) : kl_table_find(table, key);
    if (value)
        edge->value = value;
    else if (edge)
        kl_table_remove(table, edge);
}

static uint64_t edge_at(const struct kl_table *table, uint64_t key)
{
    const struct edge *edge = kl_table_find(table, key);
    return edge ? edge->value : 0;
}

static void lay_out(struct layout *layout, const struct kl_snapshot_event *event)
{
    bool begins = event->op == KL_TENSOR_ALLOC || event->op == KL_SEGMENT_ALLOC;
    if (event->op == KL_SEGMENT_ALLOC || event->op == KL_SEGMENT_FREE) {
        set_edge(&layout->segment_starts, event->address, begins ? event->bytes : 0);
        set_edge(&layout->segment_ends, event->address + event->bytes, begins);
    } else if ((begins || event->op == KL_TENSOR_FREE_COMPLETED) && event->bytes > WINDOW) {
        set_edge(&layout->block_starts, event->address / WINDOW, begins ? event->address : 0);
    }
}

/* A large block keeps a remainder that is too short to split off, and an oversize block is never
 * split. */
static uint64_t block_bytes(const struct layout *layout, const struct kl_snapshot_event *block)
{
    const struct kl_conf *conf = layout->conf;
    uint64_t bytes = kl_rounded_bytes(conf, block->bytes);
    uint64_t end = block->address + bytes;
    if (bytes <= KL_SMALL_REQUEST_BYTES || conf->expandable)
        return bytes;
    uint64_t whole = edge_at(&layout->segment_starts, block->address);
    if (bytes >= conf->max_split_bytes && whole >= bytes &&
        whole < bytes + conf->oversize_slack_bytes)
        return whole;
    uint64_t limit = kl_round_up(end, KL_SMALL_SEGMENT_BYTES);
    if (!edge_at(&layout->segment_ends, limit))
        limit = UINT64_MAX;
    for (uint64_t window = end / WINDOW; window <= end / WINDOW + 1; window++) {
        uint64_t next = edge_at(&layout->block_starts, window);
        limit = next >= end && next < limit ? next : limit;
    }
    return limit - end <= WINDOW ? limit - block->address : bytes;
}

/* If the settings have changed, their rounding may not be the one that applied. Too large a size
 * for a block would overlap the next, so the rounding is checked against the events first. */
static bool rounding_holds(const struct kl_conf *conf, const kl_snapshot_events *events)
{
    for (size_t index = 1; index < events->count; index++) {
        const struct kl_snapshot_event *event = &events->item[index];
        if (event->op != KL_TENSOR_ALLOC || event[-1].op != KL_SEGMENT_ALLOC)
            continue;
        if (kl_rounded_bytes(conf, event->bytes) > event[-1].bytes)
            return false;
    }
    return true;
}

static void size_blocks(struct kl_device_history *history, const struct kl_conf *conf)
{
    struct kl_conf plain = kl_default_conf();
    struct kl_table empty = KL_TABLE_OF(struct edge);
    struct layout layout = {rounding_holds(conf, &history->events) ? conf : &plain, empty, empty,
                            empty};
    kl_snapshot_events *initial_state = &history->initial_state;
    for (size_t index = 0; index < initial_state->count; index++)
        lay_out(&layout, &initial_state->item[index]);
    for (size_t index = 0; index < initial_state->count; index++) {
        if (initial_state->item[index].op == KL_TENSOR_ALLOC && !initial_state->item[index].detail)
            initial_state->item[index].detail = block_bytes(&layout, &initial_state->item[index]);
    }
    for (size_t index = 0; index < history->events.count; index++) {
        struct kl_snapshot_event *event = &history->events.item[index];
        if (event->op == KL_TENSOR_ALLOC)
            event->detail = block_bytes(&layout, event);
        lay_out(&layout, event);
    }
    kl_table_free(&layout.block_starts);
    kl_table_free(&layout.segment_starts);
    kl_table_free(&layout.segment_ends);
}

static bool grows(const struct kl_snapshot_event *event)
{
    return event->op == KL_SEGMENT_ALLOC || event->op == KL_SEGMENT_MAP;
}

static bool shrinks(const struct kl_snapshot_event *event)
{
    return event->op == KL_SEGMENT_FREE || event->op == KL_SEGMENT_UNMAP;
}

static uint64_t reserved_after(uint64_t reserved, const struct kl_snapshot_event *event)
{
    return reserved + (grows(event) ? event->bytes : 0) - (shrinks(event) ? event->bytes : 0);
}

static bool is_in_empty_cache(const struct kl_names *names, uint32_t stack)
{
    const struct kl_name *frame = kl_frame(names, stack);
    const char *function = frame ? kl_string(names, frame->frame.function) : NULL;
    return kl_frame_means(NULL, function, KL_EMPTYING_CACHE) != NULL;
}

/* Without empty_cache(), the allocator releases memory only for an allocation that then adds a
 * segment or fails. Unless it is collecting garbage, that allocation would also have exceeded the
 * peak of reserved memory. */
static void find_empty_cache_calls(struct kl_device_history *history, const struct kl_names *names,
                                   const struct kl_conf *conf)
{
    struct kl_snapshot_event *first = history->events.item;
    struct kl_snapshot_event *end = first + history->events.count;
    uint64_t initial_bytes = 0;
    for (size_t index = 0; index < history->initial_state.count; index++)
        initial_bytes = reserved_after(initial_bytes, &history->initial_state.item[index]);
    uint64_t reserved = initial_bytes;
    uint64_t peak = initial_bytes;
    for (const struct kl_snapshot_event *event = first; event < end; event++) {
        reserved = reserved_after(reserved, event);
        peak = reserved > peak ? reserved : peak;
    }
    reserved = initial_bytes;
    for (struct kl_snapshot_event *event = first; event < end; event++) {
        if (shrinks(event) && (event == first || !shrinks(event - 1))) {
            const struct kl_snapshot_event *next = event;
            while (next < end && shrinks(next))
                next++;
            while (next < end && next->op == KL_TENSOR_FREE_COMPLETED)
                next++;
            const struct kl_snapshot_event *request = next < end && grows(next) ? next + 1 : next;
            bool pressed =
                request < end &&
                (next->op == KL_ALLOCATOR_OOM || shrinks(next) ||
                 (grows(next) && (conf->collection_threshold > 0 ||
                                  reserved + kl_segment_bytes(conf, request->bytes) > peak ||
                                  reserved + next->bytes > peak)));
            event->empties_cache = !pressed || is_in_empty_cache(names, event->stack);
        }
        reserved = reserved_after(reserved, event);
    }
}

static bool is_in_optimizer(const struct kl_names *names, uint32_t stack, struct kl_table *known)
{
    struct edge *edge = kl_table_get(known, stack);
    if (!edge->value)
        edge->value = kl_stack_means(names, stack, KL_OPTIMIZER) ? 2 : 1;
    return edge->value == 2;
}

static void find_steps(kl_snapshot_events *events, const struct kl_names *names)
{
    struct kl_table known = KL_TABLE_OF(struct edge);
    bool was_inside = false;
    for (size_t index = 0; index < events->count; index++) {
        struct kl_snapshot_event *event = &events->item[index];
        if (event->op != KL_TENSOR_ALLOC)
            continue;
        bool is_inside = is_in_optimizer(names, event->stack, &known);
        event->opens_step = is_inside && !was_inside;
        was_inside = is_inside;
    }
    kl_table_free(&known);
}

void kl_infer(struct kl_device_history *history, const struct kl_names *names,
              const struct kl_conf *conf)
{
    size_blocks(history, conf);
    if (!history->events.count)
        return;
    find_empty_cache_calls(history, names, conf);
    find_steps(&history->events, names);
}

#include "decoder/model/memory/replay_script.h"

#include <stdlib.h>

/* An expandable range is longer than any device's memory, and the next lies beyond it. */
#define SAME_RANGE_BYTES ((uint64_t)1 << 38)

static uint32_t pool_place(struct kl_demand *demand, uint64_t id)
{
    const uint8_t *pool = kl_table_get(&demand->pools, id);
    return (uint32_t)((size_t)(pool - demand->pools.entries) / demand->pools.entry_bytes);
}

static uint32_t lane_place(struct kl_demand *demand, uint64_t stream, uint64_t pool)
{
    struct kl_lane *lane = kl_table_get(&demand->lanes, kl_hash_mix(kl_hash_mix(0, stream), pool));
    lane->stream = stream;
    lane->pool = pool_place(demand, pool);
    return (uint32_t)(lane - (struct kl_lane *)demand->lanes.entries);
}

void kl_demand_init(struct kl_demand *demand, bool shows_waits)
{
    *demand = (struct kl_demand){
        .lanes = KL_TABLE_OF(struct kl_lane),
        .pools = KL_TABLE_OF(struct kl_demand_pool),
        .conf = kl_default_conf(),
        .lowest_address = UINT64_MAX,
        .always_suspects_force = !shows_waits,
    };
    lane_place(demand, 0, 0);
}

void kl_demand_free(struct kl_demand *demand)
{
    kl_spool_free(&demand->script);
    kl_table_free(&demand->lanes);
    kl_table_free(&demand->pools);
    free(demand->opening_segments.item);
    free(demand->opening_blocks.item);
    free(demand->slots.spare.item);
    free(demand->held_frees.item);
}

static inline void put(struct kl_demand *demand, enum kl_demand_op op, uint64_t value)
{
    kl_spool_put(&demand->script, value << KL_DEMAND_OP_BITS | op);
}

static inline void put_free(struct kl_demand *demand, uint32_t slot)
{
    put(demand, KL_DEMAND_FREE, slot);
    *KL_PUSH(&demand->slots.spare) = slot;
}

static inline void put_held_frees(struct kl_demand *demand)
{
    for (size_t index = 0; index < demand->held_frees.count; index++)
        put_free(demand, demand->held_frees.item[index]);
    demand->held_frees.count = 0;
    demand->held_were_forced = false;
}

/* A free that is not completed by the very next event has had to wait. */
static inline void put_deferred(struct kl_demand *demand)
{
    if (demand->just_freed)
        put(demand, KL_DEMAND_DEFER, demand->just_freed - 1);
    demand->just_freed = 0;
}

void kl_demand_note(struct kl_demand *demand, enum kl_demand_rarity what, uint64_t value)
{
    if (demand->is_cut_short)
        return;
    if (what == KL_DEMAND_CEILING && !demand->first_ceiling_bytes)
        demand->first_ceiling_bytes = value;
    put(demand, KL_DEMAND_RARE, what);
    kl_spool_put(&demand->script, value);
}

static void note_address(struct kl_demand *demand, uint64_t address, uint64_t bytes)
{
    if (address < demand->lowest_address)
        demand->lowest_address = address;
    if (address + bytes > demand->highest_address)
        demand->highest_address = address + bytes;
}

static void lower_range_starts(struct kl_demand *demand, uint32_t lane, uint64_t page_bytes,
                               uint64_t address)
{
    for (size_t index = 0; index < demand->opening_segments.count; index++) {
        struct kl_opening_segment *page = &demand->opening_segments.item[index];
        uint64_t distance = page->range_start - address;
        if (page->segment.is_page && page->lane == lane && page->segment.bytes == page_bytes &&
            distance < SAME_RANGE_BYTES && distance % page_bytes == 0)
            page->range_start = address;
    }
}

static int by_address(const void *left, const void *right)
{
    return KL_DESCENDING(((const struct kl_opening_block *)right)->block.address,
                         ((const struct kl_opening_block *)left)->block.address);
}

static void take_opening(struct kl_demand *demand, struct kl_cache *cache)
{
    for (size_t index = 0; index < cache->segments.count; index++) {
        const struct kl_segment *segment = &cache->segments.item[index];
        *KL_PUSH(&demand->opening_segments) = (struct kl_opening_segment){
            *segment, lane_place(demand, segment->stream, segment->pool), segment->address};
        note_address(demand, segment->address, segment->bytes);
    }
    for (size_t index = 0; index < cache->segments.count; index++) {
        const struct kl_opening_segment *page = &demand->opening_segments.item[index];
        if (page->segment.is_page && page->range_start == page->segment.address)
            lower_range_starts(demand, page->lane, page->segment.bytes, page->range_start);
    }
    for (size_t index = 0; index < cache->blocks.count; index++) {
        struct kl_cache_block *block = kl_table_at(&cache->blocks, index);
        block->slot = kl_take_slot(&demand->slots);
        *KL_PUSH(&demand->opening_blocks) = (struct kl_opening_block){
            *block, kl_segment_index(cache->segments.item, cache->segments.count, block->address)};
    }
    kl_sort(demand->opening_blocks.item, demand->opening_blocks.count,
            sizeof *demand->opening_blocks.item, by_address);
}

void kl_demand_begin(struct kl_demand *demand, struct kl_cache *cache, const struct kl_conf *conf,
                     uint32_t settings)
{
    demand->has_begun = true;
    demand->conf = *conf;
    demand->settings = settings;
    demand->peak_reserved_bytes = cache->ledger.reserved_bytes;
    take_opening(demand, cache);
    kl_demand_note(demand, KL_DEMAND_OPENING, 0);
}

static void put_pool(struct kl_demand *demand, uint32_t place)
{
    const struct kl_demand_pool *pool = kl_table_at(&demand->pools, place);
    put(demand, KL_DEMAND_POOL, place);
    for (unsigned field = KL_POOL_USERS; field < KL_POOL_FIELDS; field++)
        kl_spool_put(&demand->script, pool->state[field]);
}

static void put_empty(struct kl_demand *demand, uint64_t pool)
{
    demand->lane = 0;
    put(demand, KL_DEMAND_EMPTY, pool_place(demand, pool));
}

void kl_demand_control(struct kl_demand *demand, const struct kl_record *record)
{
    uint64_t value = record->field[KL_VALUE];
    if (demand->is_cut_short)
        return;
    put_deferred(demand);
    put_held_frees(demand);
    if (record->op == KL_EMPTY_CACHE) {
        put_empty(demand, value);
    } else if (record->op == KL_MEMORY_FRACTION) {
        kl_demand_note(demand, KL_DEMAND_FRACTION, value);
    } else if (kl_is_pool_control(record) && value) {
        struct kl_demand_pool *pool = kl_table_get(&demand->pools, value);
        /* A 2.2 trace has the releases, but not the beginnings. */
        pool->is_followed |= record->op != KL_POOL_END && record->op != KL_POOL_RELEASE;
        kl_pool_apply(pool->state, record);
        put_pool(demand, pool_place(demand, value));
    } else if (record->op <= KL_SETTINGS_CHANGED && demand->has_begun) {
        demand->changes_settings = true;
        kl_demand_note(demand, KL_DEMAND_SETTINGS, value);
    }
}

/* Where nothing says when a pool is released, it is in use from a request to its next release. */
static void infer_users(struct kl_demand *demand, uint64_t id, uint64_t users)
{
    struct kl_demand_pool *pool = kl_table_get(&demand->pools, id);
    if (!id || pool->is_followed)
        return;
    pool->state[KL_POOL_USERS] = users;
    put_pool(demand, pool_place(demand, id));
}

/* With no scope open, a block in a private pool has been borrowed from it, or is restored to it. */
static enum kl_demand_op judge_private(struct kl_demand *demand, uint64_t *id)
{
    const struct kl_demand_pool *pool = kl_table_get(&demand->pools, *id);
    if (!pool->is_followed && !pool->state[KL_POOL_USERS])
        infer_users(demand, *id, 1);
    if (!pool->is_followed || pool->state[KL_POOL_OPEN_SCOPES])
        return KL_DEMAND_ALLOC;
    if (!(pool->state[KL_POOL_TRAITS] & KL_POOL_LENDS))
        return KL_DEMAND_RESTORE;
    *id = 0;
    return KL_DEMAND_ALLOC;
}

static inline void enter_lane(struct kl_demand *demand, uint64_t stream, uint64_t pool)
{
    const struct kl_lane *lane = kl_table_at(&demand->lanes, demand->lane);
    if (lane->stream == stream && !lane->pool && !pool)
        return;
    demand->lane = lane_place(demand, stream, pool);
    put(demand, KL_DEMAND_LANE, demand->lane);
}

static void put_check(struct kl_demand *demand)
{
    put(demand, KL_DEMAND_CHECK, 0);
    kl_spool_put(&demand->script, demand->digest);
    demand->needs_check = false;
}

/* Frees that a flush forced go after the request, so that the replay has to flush for them too. */
static inline void put_request(struct kl_demand *demand, const struct kl_record *record,
                               struct kl_cache_block *block, uint64_t foreign_bytes)
{
    uint64_t pool = block ? block->pool : record->field[KL_POOL];
    enum kl_demand_op op = pool ? judge_private(demand, &pool) : KL_DEMAND_ALLOC;
    if (!demand->held_were_forced)
        put_held_frees(demand);
    if (foreign_bytes != demand->foreign_bytes)
        kl_demand_note(demand, KL_DEMAND_FOREIGN, demand->foreign_bytes = foreign_bytes);
    enter_lane(demand, record->field[KL_STREAM], pool);
    put(demand, block ? op : KL_DEMAND_REFUSED, record->field[KL_BYTES]);
    kl_spool_put(&demand->script,
                 block && op == KL_DEMAND_RESTORE ? block->address : record->stack);
    if (block) {
        block->slot = kl_take_slot(&demand->slots);
        demand->digest += kl_digest_of(demand->requests, KL_TENSOR_ALLOC, block->address, 0);
    }
    demand->requests++;
    demand->refusals += !block;
    demand->last_was_refused = !block;
    demand->forced_frees |= demand->held_were_forced;
    demand->may_be_forcing = false;
    put_held_frees(demand);
    if (demand->needs_check)
        put_check(demand);
}

static inline void complete(struct kl_demand *demand, uint32_t slot)
{
    bool at_once = demand->just_freed == slot + 1 && !demand->may_be_forcing;
    if (at_once)
        demand->just_freed = 0;
    put_deferred(demand);
    if (!at_once && (demand->may_be_forcing || demand->always_suspects_force))
        *KL_PUSH(&demand->held_frees) = slot;
    else
        put_free(demand, slot);
}

static void grow(struct kl_demand *demand, const struct kl_cache *cache,
                 const struct kl_record *record, uint64_t held_bytes)
{
    uint64_t address = record->field[KL_ADDRESS];
    uint64_t bytes = record->field[KL_BYTES];
    demand->driver_allocs++;
    if (cache->ledger.reserved_bytes > demand->peak_reserved_bytes)
        demand->peak_reserved_bytes = cache->ledger.reserved_bytes;
    kl_demand_note(demand, KL_DEMAND_CEILING_AT_LEAST, held_bytes);
    put(demand, record->op == KL_SEGMENT_MAP ? KL_DEMAND_MAPPING : KL_DEMAND_SEGMENT, bytes);
    kl_spool_put(&demand->script, address);
    note_address(demand, address, bytes);
    if (record->op == KL_SEGMENT_MAP) {
        lower_range_starts(demand,
                           lane_place(demand, record->field[KL_STREAM], record->field[KL_POOL]),
                           record->field[KL_PAGE_BYTES], address);
        return;
    }
    if (demand->last_address)
        demand->ascents += address > demand->last_address ? 1 : -1;
    demand->last_address = address;
}

static void shrink(struct kl_demand *demand, const struct kl_cache *cache)
{
    const struct kl_demand_pool *pool = kl_table_get(&demand->pools, cache->released_pool);
    bool is_news = pool->id && !pool->is_followed;
    infer_users(demand, pool->id, 0);
    if (is_news && cache->in_empty_cache)
        put_empty(demand, cache->released_pool);
    demand->met_limit |= !cache->in_empty_cache;
    demand->held_were_forced |= demand->held_frees.count && !cache->in_empty_cache;
}

/* The device's free memory gives the ceiling, which matters only if it is what stopped the job. */
static void refuse(struct kl_demand *demand, const struct kl_record *record, uint64_t held_bytes)
{
    uint64_t free_bytes = record->field[KL_DEVICE_FREE_BYTES];
    uint64_t wanted = kl_segment_bytes(&demand->conf, record->field[KL_BYTES]);
    demand->met_limit = true;
    demand->held_were_forced |= demand->held_frees.count != 0;
    demand->needs_check = true;
    if (!demand->always_suspects_force || free_bytes < wanted)
        kl_demand_note(demand, KL_DEMAND_CEILING, held_bytes + free_bytes);
    if (demand->denied_bytes)
        kl_demand_note(demand, KL_DEMAND_CEILING_AT_MOST, demand->denied_bytes - 1);
}

void kl_demand_denied(struct kl_demand *demand, uint64_t total_bytes)
{
    demand->denied_bytes = total_bytes;
    kl_demand_note(demand, KL_DEMAND_CEILING_AT_MOST, total_bytes - 1);
}

void kl_demand_apply(struct kl_demand *demand, struct kl_cache *cache,
                     const struct kl_record *record, uint64_t held_bytes)
{
    uint64_t reserved = cache->ledger.reserved_bytes;
    uint64_t foreign_bytes = held_bytes > reserved ? held_bytes - reserved : 0;
    demand->events++;
    if (record->op == KL_TENSOR_FREE_COMPLETED) {
        complete(demand, cache->touched->slot);
        return;
    }
    put_deferred(demand);
    if (record->op == KL_TENSOR_FREE_REQUESTED) {
        put_held_frees(demand);
        demand->just_freed = cache->touched->slot + 1;
        demand->may_be_forcing = false;
    } else if (record->op == KL_TENSOR_ALLOC || record->op == KL_ALLOCATOR_OOM) {
        if (record->op == KL_ALLOCATOR_OOM)
            refuse(demand, record, reserved + foreign_bytes);
        put_request(demand, record, record->op == KL_TENSOR_ALLOC ? cache->touched : NULL,
                    foreign_bytes);
        demand->denied_bytes = 0;
    } else if (record->op <= KL_SEGMENT_UNMAP) {
        demand->digest += kl_digest_of(demand->requests, record->op, record->field[KL_ADDRESS],
                                       record->field[KL_BYTES]);
        demand->needs_check = true;
        demand->is_emptying =
            cache->in_empty_cache && record->op != KL_SEGMENT_ALLOC && record->op != KL_SEGMENT_MAP;
        if (record->op == KL_SEGMENT_ALLOC || record->op == KL_SEGMENT_MAP)
            grow(demand, cache, record, reserved + foreign_bytes);
        else
            shrink(demand, cache);
    }
}

void kl_demand_finish(struct kl_demand *demand)
{
    put_deferred(demand);
    put_held_frees(demand);
    /* A request that was under way when the trace ended has no answer to compare. */
    if (!demand->needs_check || demand->is_emptying)
        put_check(demand);
}

#include "decoder/model/memory/replay_script.h"

#include <stdlib.h>

/* An expandable range is longer than any device's memory, and the next lies beyond it. */
#define SAME_RANGE_BYTES ((uint64_t)1 << 38)

enum {
    /* The end of a round costs time for each slot, and all of a round's slots take memory. */
    LEAST_ROUND_REQUESTS = 256,
    MOST_ROUND_REQUESTS = 1 << 16,
    SLOTS_PER_REQUEST = 8,
    MAX_LISTED_ROUNDS = 1 << 16,
};

static uint32_t pool_place(struct kl_replay_script *script, uint64_t id)
{
    const uint8_t *pool = kl_table_get(&script->pools, id);
    return (uint32_t)((size_t)(pool - script->pools.entries) / script->pools.entry_bytes);
}

static uint32_t lane_place(struct kl_replay_script *script, uint64_t stream, uint64_t pool)
{
    struct kl_lane *lane = kl_table_get(&script->lanes, kl_hash_mix(kl_hash_mix(0, stream), pool));
    lane->stream = stream;
    lane->pool = pool_place(script, pool);
    return (uint32_t)(lane - (struct kl_lane *)script->lanes.entries);
}

void kl_script_init(struct kl_replay_script *script, bool shows_waits)
{
    *script = (struct kl_replay_script){
        .lanes = KL_TABLE_OF(struct kl_lane),
        .pools = KL_TABLE_OF(struct kl_script_pool),
        .conf = kl_default_conf(),
        .lowest_address = UINT64_MAX,
        .always_suspects_force = !shows_waits,
    };
    lane_place(script, 0, 0);
}

void kl_script_free(struct kl_replay_script *script)
{
    kl_spool_free(&script->spool);
    kl_spool_free(&script->roles);
    kl_table_free(&script->lanes);
    kl_table_free(&script->pools);
    free(script->initial_segments.item);
    free(script->initial_blocks.item);
    free(script->rounds.item);
    free(script->is_freed.item);
    free(script->held_frees.item);
}

static inline void put(struct kl_replay_script *script, enum kl_script_op op, uint64_t value)
{
    uint64_t head = value << KL_SCRIPT_OP_BITS | op;
    bool may_repeat = op <= KL_SCRIPT_LANE || op == KL_SCRIPT_ROUND;
    kl_spool_put(&script->spool, head);
    script->round.hash =
        kl_hash_mix(script->round.hash, may_repeat ? head : ~kl_spool_bytes(&script->spool));
}

static inline void take_slot(struct kl_replay_script *script, struct kl_cache_block *block)
{
    block->slot = (uint32_t)script->is_freed.count;
    block->number = ++script->tensors;
    *KL_PUSH(&script->is_freed) = false;
    if (script->is_freed.count > script->most_slots)
        script->most_slots = script->is_freed.count;
}

static inline void put_free(struct kl_replay_script *script, uint32_t slot)
{
    put(script, KL_SCRIPT_FREE, slot);
    script->is_freed.item[slot] = true;
}

static inline void put_held_frees(struct kl_replay_script *script)
{
    for (size_t index = 0; index < script->held_frees.count; index++)
        put_free(script, script->held_frees.item[index]);
    script->held_frees.count = 0;
    script->held_were_forced = false;
}

/* A free that is not completed by the very next event has had to wait. */
static inline void put_deferred(struct kl_replay_script *script)
{
    if (script->just_freed)
        put(script, KL_SCRIPT_DEFER, script->just_freed - 1);
    script->just_freed = 0;
}

void kl_script_note(struct kl_replay_script *script, enum kl_script_rare_op what, uint64_t value)
{
    if (script->is_cut_short ||
        (what == KL_SCRIPT_CEILING && value && value == script->noted_ceiling_bytes))
        return;
    if (what >= KL_SCRIPT_CEILING)
        script->noted_ceiling_bytes = what == KL_SCRIPT_CEILING ? value : 0;
    if (what == KL_SCRIPT_CEILING && !script->first_ceiling_bytes)
        script->first_ceiling_bytes = value;
    put(script, KL_SCRIPT_RARE, what);
    kl_spool_put(&script->spool, value);
}

static void note_address(struct kl_replay_script *script, uint64_t address, uint64_t bytes)
{
    if (address < script->lowest_address)
        script->lowest_address = address;
    if (address + bytes > script->highest_address)
        script->highest_address = address + bytes;
}

static void lower_range_starts(struct kl_replay_script *script, uint32_t lane, uint64_t page_bytes,
                               uint64_t address)
{
    for (size_t index = 0; index < script->initial_segments.count; index++) {
        struct kl_initial_segment *page = &script->initial_segments.item[index];
        uint64_t distance = page->range_start - address;
        if (page->segment.is_page && page->lane == lane && page->segment.bytes == page_bytes &&
            distance < SAME_RANGE_BYTES && distance % page_bytes == 0)
            page->range_start = address;
    }
}

static int by_address(const void *left, const void *right)
{
    return KL_DESCENDING(((const struct kl_initial_block *)right)->block.address,
                         ((const struct kl_initial_block *)left)->block.address);
}

static void copy_initial_state(struct kl_replay_script *script, struct kl_cache *cache)
{
    for (size_t index = 0; index < cache->segments.count; index++) {
        const struct kl_segment *segment = &cache->segments.item[index];
        *KL_PUSH(&script->initial_segments) = (struct kl_initial_segment){
            *segment, lane_place(script, segment->stream, segment->pool), segment->address};
        note_address(script, segment->address, segment->bytes);
    }
    for (size_t index = 0; index < cache->segments.count; index++) {
        const struct kl_initial_segment *page = &script->initial_segments.item[index];
        if (page->segment.is_page && page->range_start == page->segment.address)
            lower_range_starts(script, page->lane, page->segment.bytes, page->range_start);
    }
    for (size_t index = 0; index < cache->blocks.count; index++) {
        struct kl_cache_block *block = kl_table_at(&cache->blocks, index);
        take_slot(script, block);
        *KL_PUSH(&script->initial_blocks) = (struct kl_initial_block){
            *block, kl_segment_index(cache->segments.item, cache->segments.count, block->address)};
    }
    kl_sort(script->initial_blocks.item, script->initial_blocks.count,
            sizeof *script->initial_blocks.item, by_address);
}

void kl_script_begin(struct kl_replay_script *script, struct kl_cache *cache,
                     const struct kl_conf *conf, uint32_t settings)
{
    script->has_begun = true;
    script->conf = *conf;
    script->settings = settings;
    script->peak_reserved_bytes = cache->usage.reserved_bytes;
    copy_initial_state(script, cache);
    kl_script_note(script, KL_SCRIPT_INITIAL_STATE, 0);
}

static void put_pool(struct kl_replay_script *script, uint32_t place)
{
    const struct kl_script_pool *pool = kl_table_at(&script->pools, place);
    put(script, KL_SCRIPT_POOL, place);
    for (unsigned field = KL_POOL_USERS; field < KL_POOL_FIELDS; field++)
        kl_spool_put(&script->spool, pool->state[field]);
}

static void put_empty(struct kl_replay_script *script, uint64_t pool)
{
    script->lane = 0;
    put(script, KL_SCRIPT_EMPTY, pool_place(script, pool));
}

void kl_script_control(struct kl_replay_script *script, const struct kl_record *record)
{
    uint64_t value = record->field[KL_VALUE];
    if (script->is_cut_short)
        return;
    put_deferred(script);
    put_held_frees(script);
    if (record->op == KL_EMPTY_CACHE) {
        put_empty(script, value);
    } else if (record->op == KL_MEMORY_FRACTION) {
        kl_script_note(script, KL_SCRIPT_FRACTION, value);
    } else if (kl_is_pool_control(record) && value) {
        struct kl_script_pool *pool = kl_table_get(&script->pools, value);
        /* A trace of PyTorch 2.2 has a pool's releases, but not its beginnings. */
        pool->is_followed |= record->op != KL_POOL_END && record->op != KL_POOL_RELEASE;
        kl_pool_apply(pool->state, record);
        put_pool(script, pool_place(script, value));
    } else if (record->op <= KL_SETTINGS_CHANGED && script->has_begun) {
        script->changes_settings = true;
        kl_script_note(script, KL_SCRIPT_SETTINGS, value);
    }
}

/* Where nothing says when a pool is released, the pool counts as in use from an allocation to its
 * next release of a segment. */
static void infer_users(struct kl_replay_script *script, uint64_t id, uint64_t users)
{
    struct kl_script_pool *pool = kl_table_get(&script->pools, id);
    if (!id || pool->is_followed)
        return;
    pool->state[KL_POOL_USERS] = users;
    put_pool(script, pool_place(script, id));
}

/* With no scope open, a block in a private pool has been borrowed from it, or is restored to it. */
static enum kl_script_op judge_private(struct kl_replay_script *script, uint64_t *id)
{
    const struct kl_script_pool *pool = kl_table_get(&script->pools, *id);
    if (!pool->is_followed && !pool->state[KL_POOL_USERS])
        infer_users(script, *id, 1);
    if (!pool->is_followed || pool->state[KL_POOL_OPEN_SCOPES])
        return KL_SCRIPT_ALLOC;
    if (!(pool->state[KL_POOL_TRAITS] & KL_POOL_LENDS))
        return KL_SCRIPT_RESTORE;
    *id = 0;
    return KL_SCRIPT_ALLOC;
}

static inline void enter_lane(struct kl_replay_script *script, uint64_t stream, uint64_t pool)
{
    const struct kl_lane *lane = kl_table_at(&script->lanes, script->lane);
    if (lane->stream == stream && !lane->pool && !pool)
        return;
    script->lane = lane_place(script, stream, pool);
    put(script, KL_SCRIPT_LANE, script->lane);
}

static void put_check(struct kl_replay_script *script)
{
    put(script, KL_SCRIPT_CHECK, 0);
    kl_spool_put(&script->spool, script->digest);
    script->needs_check = false;
}

/* Frees that an allocation retry forced go after the allocation, so that the replay has to retry
 * too. */
static inline void put_request(struct kl_replay_script *script, const struct kl_record *record,
                               struct kl_cache_block *block, uint64_t foreign_bytes)
{
    uint64_t pool = block ? block->pool : record->field[KL_POOL];
    enum kl_script_op op = pool ? judge_private(script, &pool) : KL_SCRIPT_ALLOC;
    if (!script->held_were_forced)
        put_held_frees(script);
    if (foreign_bytes != script->foreign_bytes)
        kl_script_note(script, KL_SCRIPT_FOREIGN, script->foreign_bytes = foreign_bytes);
    enter_lane(script, record->field[KL_STREAM], pool);
    put(script, block ? op : KL_SCRIPT_FAILED, record->field[KL_BYTES]);
    kl_spool_put(&script->spool, block && op == KL_SCRIPT_RESTORE ? block->address : record->stack);
    if (block) {
        take_slot(script, block);
        script->digest += kl_digest_term(KL_TENSOR_ALLOC, block->address, 0);
    }
    script->digest *= KL_DIGEST_FACTOR;
    script->requests++;
    script->failed_allocs += !block;
    script->last_failed = !block;
    script->forced_frees |= script->held_were_forced;
    script->may_be_forcing = false;
    put_held_frees(script);
    if (script->needs_check)
        put_check(script);
}

static inline void complete(struct kl_replay_script *script, uint32_t slot)
{
    bool at_once = script->just_freed == slot + 1 && !script->may_be_forcing;
    if (at_once)
        script->just_freed = 0;
    put_deferred(script);
    if (!at_once && (script->may_be_forcing || script->always_suspects_force))
        *KL_PUSH(&script->held_frees) = slot;
    else
        put_free(script, slot);
}

static void grow(struct kl_replay_script *script, const struct kl_cache *cache,
                 const struct kl_record *record, uint64_t held_bytes)
{
    uint64_t address = record->field[KL_ADDRESS];
    uint64_t bytes = record->field[KL_BYTES];
    script->driver_allocs++;
    if (cache->usage.reserved_bytes > script->peak_reserved_bytes)
        script->peak_reserved_bytes = cache->usage.reserved_bytes;
    kl_script_note(script, KL_SCRIPT_CEILING_AT_LEAST, held_bytes);
    put(script, record->op == KL_SEGMENT_MAP ? KL_SCRIPT_MAPPING : KL_SCRIPT_SEGMENT, bytes);
    kl_spool_put(&script->spool, address);
    note_address(script, address, bytes);
    if (record->op == KL_SEGMENT_MAP) {
        lower_range_starts(script,
                           lane_place(script, record->field[KL_STREAM], record->field[KL_POOL]),
                           record->field[KL_PAGE_BYTES], address);
        return;
    }
    if (script->last_address)
        script->ascents += address > script->last_address ? 1 : -1;
    script->last_address = address;
}

static void shrink(struct kl_replay_script *script, const struct kl_cache *cache)
{
    const struct kl_script_pool *pool = kl_table_get(&script->pools, cache->released_pool);
    bool is_news = pool->id && !pool->is_followed;
    infer_users(script, pool->id, 0);
    if (is_news && cache->in_empty_cache)
        put_empty(script, cache->released_pool);
    script->met_limit |= !cache->in_empty_cache;
    script->held_were_forced |= script->held_frees.count && !cache->in_empty_cache;
}

/* The device's free memory gives the ceiling, which matters only if it is what stopped the job. */
static void note_failed_alloc(struct kl_replay_script *script, const struct kl_record *record,
                              uint64_t held_bytes)
{
    uint64_t free_bytes = record->field[KL_DEVICE_FREE_BYTES];
    uint64_t wanted = kl_segment_bytes(&script->conf, record->field[KL_BYTES]);
    script->met_limit = true;
    script->tensors_before_failure = script->tensors;
    script->held_were_forced |= script->held_frees.count != 0;
    script->needs_check = true;
    if (!script->always_suspects_force || free_bytes < wanted)
        kl_script_note(script, KL_SCRIPT_CEILING, held_bytes + free_bytes);
    if (script->failed_total_bytes)
        kl_script_note(script, KL_SCRIPT_CEILING_AT_MOST, script->failed_total_bytes - 1);
}

static void close_slot_gaps(struct kl_replay_script *script, struct kl_cache *cache)
{
    uint32_t *moved_to = kl_new(script->is_freed.count, sizeof *moved_to);
    uint32_t kept = 0;
    for (size_t slot = 0; slot < script->is_freed.count; slot++) {
        moved_to[slot] = kept;
        kept += !script->is_freed.item[slot];
    }
    for (size_t index = 0; index < cache->blocks.count; index++) {
        struct kl_cache_block *block = kl_table_at(&cache->blocks, index);
        block->slot = moved_to[block->slot];
    }
    for (size_t index = 0; index < script->held_frees.count; index++)
        script->held_frees.item[index] = moved_to[script->held_frees.item[index]];
    if (script->just_freed)
        script->just_freed = moved_to[script->just_freed - 1] + 1;
    script->is_freed.count = kept;
    memset(script->is_freed.item, false, kept);
    free(moved_to);
}

static void end_round_after(struct kl_replay_script *script, struct kl_cache *cache,
                            uint64_t least_requests)
{
    uint64_t requests = script->requests - script->round.requests;
    if (requests < least_requests || requests * SLOTS_PER_REQUEST < script->is_freed.count ||
        !script->is_freed.count)
        return;
    put(script, KL_SCRIPT_ROUND, 0);
    close_slot_gaps(script, cache);
    if (script->rounds.count < MAX_LISTED_ROUNDS)
        *KL_PUSH(&script->rounds) = (struct kl_script_round){
            script->round.hash, kl_spool_bytes(&script->spool), script->requests};
    script->round = (struct kl_script_round){.requests = script->requests};
}

void kl_script_step(struct kl_replay_script *script, struct kl_cache *cache)
{
    if (!script->is_cut_short)
        end_round_after(script, cache, LEAST_ROUND_REQUESTS);
}

void kl_script_driver_failure(struct kl_replay_script *script, uint64_t total_bytes)
{
    script->failed_total_bytes = total_bytes;
    kl_script_note(script, KL_SCRIPT_CEILING_AT_MOST, total_bytes - 1);
}

void kl_script_apply(struct kl_replay_script *script, struct kl_cache *cache,
                     const struct kl_record *record, uint64_t held_bytes)
{
    script->events++;
    if (record->op == KL_TENSOR_FREE_COMPLETED) {
        complete(script, cache->touched->slot);
        return;
    }
    put_deferred(script);
    if (record->op == KL_TENSOR_FREE_REQUESTED) {
        put_held_frees(script);
        script->just_freed = cache->touched->slot + 1;
        script->may_be_forcing = false;
        return;
    }
    uint64_t reserved = cache->usage.reserved_bytes;
    uint64_t foreign_bytes = held_bytes > reserved ? held_bytes - reserved : 0;
    if (record->op == KL_TENSOR_ALLOC || record->op == KL_ALLOCATOR_OOM) {
        if (record->op == KL_ALLOCATOR_OOM)
            note_failed_alloc(script, record, reserved + foreign_bytes);
        put_request(script, record, record->op == KL_TENSOR_ALLOC ? cache->touched : NULL,
                    foreign_bytes);
        script->failed_total_bytes = 0;
        end_round_after(script, cache, MOST_ROUND_REQUESTS);
    } else if (record->op <= KL_SEGMENT_UNMAP) {
        script->digest +=
            kl_digest_term(record->op, record->field[KL_ADDRESS], record->field[KL_BYTES]);
        script->needs_check = true;
        script->is_emptying =
            cache->in_empty_cache && record->op != KL_SEGMENT_ALLOC && record->op != KL_SEGMENT_MAP;
        if (record->op == KL_SEGMENT_ALLOC || record->op == KL_SEGMENT_MAP)
            grow(script, cache, record, reserved + foreign_bytes);
        else
            shrink(script, cache);
    }
}

void kl_script_finish(struct kl_replay_script *script)
{
    put_deferred(script);
    put_held_frees(script);
    /* An allocation that was under way when the trace ended has no result to compare. */
    if (!script->needs_check || script->is_emptying)
        put_check(script);
}

#include "decoder/replay/replay.h"

#include <stdlib.h>

#include "decoder/replay/initial_state.h"
#include "decoder/replay/repeats.h"

#define UNKNOWN_GPU_BYTES ((uint64_t)1 << 40)
#define ROOM_BELOW_ANCHOR ((uint64_t)1 << 44)

enum slot_state {
    HELD,
    DEFERRED,
    FREED, /* by the script; a replay may have released the block before */
};

struct replay {
    struct kl_allocator allocator; /* first, for await_streams */
    const struct kl_trace *trace;
    const struct kl_replay_script *script;
    const struct kl_trial *trial;
    uint64_t total_bytes;
    struct kl_outcome outcome;

    struct kl_replay_block **block; /* by slot; NULL once it is freed */
    uint8_t *state;
    size_t slot_count;
    struct kl_repeats repeats;
    uint32_t *lane_of; /* by the recorded lane */
    uint32_t lane;
    uint64_t ceiling_bytes;
    uint64_t foreign_bytes;
    uint64_t open_captures;
    uint64_t open_scopes;
    uint64_t deferred_count;
    size_t stretch;
    struct kl_spool_cursor cursor;
};

static inline void release_slot(struct replay *replay, uint64_t slot)
{
    if (replay->block[slot])
        kl_release(&replay->allocator, replay->block[slot]);
    replay->block[slot] = NULL;
    replay->deferred_count -= replay->state[slot] == DEFERRED;
    replay->state[slot] = HELD;
}

static void await_streams(struct kl_allocator *allocator, uint32_t pool)
{
    struct replay *replay = (struct replay *)allocator;
    for (size_t slot = 0; slot < replay->slot_count && replay->deferred_count; slot++) {
        if (replay->state[slot] == DEFERRED && (!pool || replay->block[slot]->bin->pool == pool))
            release_slot(replay, slot);
    }
}

static void defer(struct replay *replay, uint64_t slot)
{
    if (replay->trial->suppositions & KL_FREES_AT_ONCE) {
        release_slot(replay, slot);
    } else if (replay->block[slot]) {
        replay->state[slot] = DEFERRED;
        replay->deferred_count++;
    }
}

/* Each recorded lane maps to the first lane that has the same stream and pool in this trial. */
static void set_up_lanes(struct replay *replay)
{
    const struct kl_table *lanes = &replay->script->lanes;
    struct kl_allocator *allocator = &replay->allocator;
    struct kl_table firsts = KL_TABLE_OF(struct kl_lane);
    allocator->bin_count = 2 * lanes->count;
    allocator->bins = kl_new(allocator->bin_count, sizeof *allocator->bins);
    replay->lane_of = kl_new(lanes->count, sizeof *replay->lane_of);
    for (uint32_t index = 0; index < lanes->count; index++) {
        const struct kl_lane *lane = kl_table_at(lanes, index);
        uint64_t stream =
            replay->trial->suppositions & KL_ONE_STREAM && !lane->pool ? 0 : lane->stream;
        uint32_t pool = lane->pool;
        struct kl_lane *first = kl_table_get(&firsts, kl_hash_mix(kl_hash_mix(0, stream), pool));
        first->pool = first->pool ? first->pool : index + 1;
        replay->lane_of[index] = first->pool - 1;
        for (int is_small = 0; is_small < 2; is_small++)
            *kl_bin_of(allocator, index, is_small) =
                (struct kl_bin){.stream = stream, .pool = pool, .is_small = is_small};
    }
    kl_table_free(&firsts);
}

static void set_fraction(struct replay *replay, double fraction)
{
    struct kl_allocator *allocator = &replay->allocator;
    if (replay->trial->limit_bytes || !replay->total_bytes || !(fraction >= 0 && fraction <= 1))
        return;
    allocator->cap_bytes = fraction == 1 && allocator->policy.whole_fraction_is_none
                               ? KL_NO_LIMIT
                               : (uint64_t)(fraction * (double)replay->total_bytes);
}

static void update_room(struct replay *replay)
{
    uint64_t ceiling = replay->ceiling_bytes;
    uint64_t room = ceiling > replay->foreign_bytes ? ceiling - replay->foreign_bytes : 0;
    replay->allocator.room_bytes =
        replay->trial->limit_bytes || ceiling == KL_NO_LIMIT ? KL_NO_LIMIT : room;
}

/* Where the trace does not follow pools, an allocation in a pool is taken to be part of a
 * capture. */
static void update_flushing(struct replay *replay)
{
    struct kl_allocator *allocator = &replay->allocator;
    const struct kl_script_pool *pool =
        kl_table_at(&replay->script->pools, kl_bin_of(allocator, replay->lane, false)->pool);
    allocator->may_flush = !replay->open_captures && !(pool->id && !pool->is_followed) &&
                           (!replay->open_scopes || allocator->policy.flushes_beside_pools);
}

/* If a snapshot hit a limit that it does not state, the limit was at least its peak. */
static uint64_t first_ceiling(const struct replay *replay)
{
    const struct kl_replay_script *script = replay->script;
    if (script->first_ceiling_bytes || replay->total_bytes)
        return script->first_ceiling_bytes ? script->first_ceiling_bytes : replay->total_bytes;
    return script->met_limit ? script->peak_reserved_bytes : KL_NO_LIMIT;
}

static void set_up(struct replay *replay)
{
    const struct kl_replay_script *script = replay->script;
    const struct kl_trial *trial = replay->trial;
    uint64_t gpu_bytes =
        trial->limit_bytes > replay->total_bytes ? trial->limit_bytes : replay->total_bytes;
    gpu_bytes =
        replay->total_bytes && gpu_bytes < UNKNOWN_GPU_BYTES ? gpu_bytes : UNKNOWN_GPU_BYTES;
    bool descends = (script->ascents < 0) != trial->places_other_way;
    uint64_t lowest = script->highest_address ? script->lowest_address : 0;
    uint64_t highest =
        script->highest_address > ROOM_BELOW_ANCHOR ? script->highest_address : ROOM_BELOW_ANCHOR;
    replay->allocator = (struct kl_allocator){
        .policy = kl_policy_of(trial->release),
        .conf = trial->conf ? *trial->conf : script->conf,
        .cap_bytes = trial->limit_bytes ? trial->limit_bytes : KL_NO_LIMIT,
        .range_bytes = gpu_bytes + gpu_bytes / 8,
        .may_flush = true,
        .await_streams = await_streams,
        .pools = kl_new(script->pools.count + 1, sizeof *replay->allocator.pools),
        .placement = {.descends = descends, .anchor = descends ? highest : lowest},
    };
    for (size_t pool = 1; pool < script->pools.count; pool++)
        replay->allocator.pools[pool].users = 1;
    if (replay->allocator.conf.memory_fraction > 0)
        set_fraction(replay, replay->allocator.conf.memory_fraction);
    replay->block = (struct kl_replay_block **)kl_new(script->most_slots, sizeof(void *));
    replay->state = kl_new(script->most_slots, sizeof *replay->state);
    replay->cursor.spool = &script->spool;
    replay->ceiling_bytes = first_ceiling(replay);
    replay->outcome.matches = !trial->is_rebuilt;
    update_room(replay);
    set_up_lanes(replay);
}

static void tear_down(struct replay *replay)
{
    struct kl_allocator *allocator = &replay->allocator;
    for (size_t index = 0; index < allocator->bin_count; index++)
        kl_bin_free(&allocator->bins[index]);
    free(allocator->bins);
    free(allocator->pools);
    free(allocator->placement.taken.item);
    free(allocator->placement.offers.item);
    kl_arena_free(&allocator->store.arena);
    free((void *)replay->block);
    free(replay->state);
    free(replay->lane_of);
    free(replay);
}

static uint64_t limit_of(const struct kl_allocator *allocator)
{
    return allocator->cap_bytes < allocator->room_bytes ? allocator->cap_bytes
                                                        : allocator->room_bytes;
}

/* Driver calls for the initial state are not counted, since the recording's count leaves them out
 * too. */
static void load_initial_state(struct replay *replay)
{
    const struct kl_replay_script *script = replay->script;
    struct kl_allocator *allocator = &replay->allocator;
    replay->slot_count = script->initial_blocks.count;
    if (!replay->trial->is_rebuilt)
        kl_init_as_recorded(allocator, script, replay->block);
    else if (!kl_init_rebuilt(allocator, script, replay->lane_of, replay->block))
        replay->outcome.fails_anew = true;
    replay->outcome.failed_allocs += replay->outcome.fails_anew;
    allocator->driver_allocs = allocator->driver_frees = allocator->retries = 0;
    for (size_t index = 0; index < script->initial_blocks.count; index++) {
        if (script->initial_blocks.item[index].block.freed)
            defer(replay, script->initial_blocks.item[index].block.slot);
    }
}

static void change_settings(struct replay *replay, uint64_t id)
{
    struct kl_arena arena = {0};
    const char *text = kl_string(&replay->trace->names, id);
    uint64_t page_bytes = replay->allocator.conf.large_segment_bytes;
    kl_conf_apply(&replay->allocator.conf, text ? text : "", replay->trial->release, true, &arena);
    if (replay->allocator.placement.ranges_made)
        replay->allocator.conf.large_segment_bytes = page_bytes;
    kl_arena_free(&arena);
}

static void apply_rare_op(struct replay *replay, uint64_t what, uint64_t value)
{
    double fraction = 0;
    memcpy(&fraction, &value, sizeof fraction);
    if (what == KL_SCRIPT_INITIAL_STATE)
        load_initial_state(replay);
    else if (what == KL_SCRIPT_SETTINGS)
        change_settings(replay, value);
    else if (what == KL_SCRIPT_FRACTION)
        set_fraction(replay, fraction);
    else if (what == KL_SCRIPT_CAPTURES)
        replay->open_captures = value;
    else if (what == KL_SCRIPT_FOREIGN)
        replay->foreign_bytes = value;
    else if (what == KL_SCRIPT_CEILING ||
             (what == KL_SCRIPT_CEILING_AT_LEAST) == (value > replay->ceiling_bytes))
        replay->ceiling_bytes = value;
    update_room(replay);
    update_flushing(replay);
}

static void apply_pool(struct replay *replay, uint64_t place)
{
    struct kl_replay_pool *pool = &replay->allocator.pools[place];
    replay->open_scopes -= pool->open_scopes;
    pool->users = kl_spool_get(&replay->cursor);
    pool->open_scopes = kl_spool_get(&replay->cursor);
    pool->traits = kl_spool_get(&replay->cursor);
    replay->open_scopes += pool->open_scopes;
    update_flushing(replay);
}

static void note_failed_alloc(struct replay *replay, uint64_t bytes, uint64_t stack)
{
    replay->outcome.failed_allocs++;
    replay->outcome.failed_bytes = bytes;
    replay->outcome.failed_stack = (uint32_t)stack;
}

static inline void end_request(struct kl_allocator *allocator)
{
    allocator->requests++;
    allocator->digest *= KL_DIGEST_FACTOR;
    kl_drop_offers(&allocator->placement);
}

static inline void grant(struct replay *replay, struct kl_replay_block *block)
{
    struct kl_allocator *allocator = &replay->allocator;
    replay->block[replay->slot_count] = block;
    replay->state[replay->slot_count++] = HELD;
    allocator->digest += kl_digest_term(KL_TENSOR_ALLOC, block ? block->address : 0, 0);
    end_request(allocator);
}

static inline void request(struct replay *replay, uint64_t bytes)
{
    uint64_t stack = kl_spool_get(&replay->cursor);
    struct kl_replay_block *block = kl_allocate(&replay->allocator, replay->lane, bytes);
    grant(replay, block);
    if (block)
        return;
    note_failed_alloc(replay, bytes, stack);
    replay->outcome.fails_anew = true;
}

/* Retries an allocation that failed in the job. Nothing says how long the job would have kept the
 * block, so it is freed at once. */
static void request_again(struct replay *replay, uint64_t bytes)
{
    struct kl_allocator *allocator = &replay->allocator;
    uint64_t stack = kl_spool_get(&replay->cursor);
    struct kl_replay_block *block = kl_allocate(allocator, replay->lane, bytes);
    uint64_t limit = limit_of(allocator);
    end_request(allocator);
    replay->outcome.serves_last_failed_alloc = block != NULL;
    replay->outcome.spare_bytes =
        limit > allocator->reserved_bytes ? limit - allocator->reserved_bytes : 0;
    replay->outcome.matches &= !block;
    if (block)
        kl_release(allocator, block);
    else
        note_failed_alloc(replay, bytes, stack);
}

/* An expandable range lies far from where the driver would have put a segment. */
static void note_offer(struct replay *replay, uint64_t bytes, bool is_mapping)
{
    uint64_t address = kl_spool_get(&replay->cursor);
    if (replay->outcome.matches && (!is_mapping || replay->allocator.conf.expandable))
        *KL_PUSH(&replay->allocator.placement.offers) = (struct kl_extent){address, bytes};
}

static void check(struct replay *replay)
{
    replay->outcome.matches &= kl_spool_get(&replay->cursor) == replay->allocator.digest;
    if (replay->outcome.matches)
        replay->outcome.matched_requests = replay->allocator.requests;
}

static void close_slot_gaps(struct replay *replay)
{
    size_t kept = 0;
    for (size_t slot = 0; slot < replay->slot_count; slot++) {
        replay->block[kept] = replay->block[slot];
        replay->state[kept] = replay->state[slot];
        kept += replay->state[slot] != FREED;
    }
    replay->slot_count = kept;
}

/* With the same segments, the blocks in use also say which are free. */
static uint64_t hash_of_state(const struct replay *replay)
{
    uint64_t hash = kl_hash_mix(kl_hash_of_counts(&replay->allocator), replay->lane);
    for (size_t slot = 0; slot < replay->slot_count; slot++) {
        const struct kl_replay_block *block = replay->block[slot];
        hash = kl_hash_mix(hash, block ? block->address : 0);
        hash = kl_hash_mix(hash, block ? block->bytes << 2 | replay->state[slot] : 0);
    }
    return hash;
}

static void end_round(struct replay *replay)
{
    close_slot_gaps(replay);
    if (replay->trial->curve)
        return;
    const struct kl_script_round *last_skipped = kl_skip_repeats(
        &replay->repeats, replay->script, &replay->allocator, hash_of_state(replay));
    if (last_skipped)
        kl_spool_seek(&replay->cursor, last_skipped->spool_bytes);
}

static inline void apply(struct replay *replay, enum kl_script_op op, uint64_t value)
{
    switch (op) {
    case KL_SCRIPT_ALLOC:
        request(replay, value);
        break;
    case KL_SCRIPT_FREE:
        release_slot(replay, value);
        replay->state[value] = FREED;
        break;
    case KL_SCRIPT_DEFER:
        defer(replay, value);
        break;
    case KL_SCRIPT_LANE:
        replay->lane = replay->lane_of[value];
        update_flushing(replay);
        break;
    case KL_SCRIPT_FAILED:
        request_again(replay, value);
        break;
    case KL_SCRIPT_RESTORE:
        grant(replay, kl_restore(&replay->allocator, replay->lane,
                                 (struct kl_extent){kl_spool_get(&replay->cursor), value}));
        break;
    case KL_SCRIPT_SEGMENT:
    case KL_SCRIPT_MAPPING:
        note_offer(replay, value, op == KL_SCRIPT_MAPPING);
        break;
    case KL_SCRIPT_CHECK:
        check(replay);
        break;
    case KL_SCRIPT_EMPTY:
        replay->lane = 0;
        update_flushing(replay);
        kl_empty_cache(&replay->allocator, (uint32_t)value);
        break;
    case KL_SCRIPT_ROUND:
        end_round(replay);
        break;
    case KL_SCRIPT_POOL:
        apply_pool(replay, value);
        break;
    default:
        apply_rare_op(replay, value, kl_spool_get(&replay->cursor));
    }
}

/* After each operation. An interval with no allocations gets what was reserved as the replay passed
 * it. */
static void follow_curve(struct replay *replay, const struct kl_curve *curve)
{
    const struct kl_allocator *allocator = &replay->allocator;
    for (; replay->stretch < curve->count; replay->stretch++) {
        uint64_t *most = &curve->reserved_bytes[replay->stretch];
        if (allocator->requests <= curve->requests[replay->stretch] &&
            allocator->reserved_bytes > *most)
            *most = allocator->reserved_bytes;
        if (allocator->requests < curve->requests[replay->stretch])
            return;
    }
}

struct kl_outcome kl_replay(const struct kl_trace *trace, const struct kl_device_memory *memory,
                            const struct kl_trial *trial)
{
    struct replay *replay = kl_new(1, sizeof *replay);
    const struct kl_allocator *allocator = &replay->allocator;
    replay->trace = trace;
    replay->script = trial->script ? trial->script : &memory->script;
    replay->trial = trial;
    replay->total_bytes = memory->total_bytes;
    set_up(replay);
    for (uint64_t head = 0;
         !replay->outcome.fails_anew && (head = kl_spool_get(&replay->cursor));) {
        apply(replay, head & ((1U << KL_SCRIPT_OP_BITS) - 1), head >> KL_SCRIPT_OP_BITS);
        if (trial->curve)
            follow_curve(replay, trial->curve);
    }

    struct kl_outcome outcome = replay->outcome;
    outcome.matches &= !outcome.fails_anew;
    outcome.peak_reserved_bytes = allocator->peak_reserved_bytes;
    outcome.largest_block_bytes = allocator->largest_block_bytes;
    outcome.limit_bytes = limit_of(allocator);
    outcome.has_cap = allocator->cap_bytes != KL_NO_LIMIT;
    outcome.driver_allocs = allocator->driver_allocs;
    outcome.driver_frees = allocator->driver_frees;
    outcome.retries = allocator->retries;
    outcome.digest = allocator->digest;
    tear_down(replay);
    return outcome;
}

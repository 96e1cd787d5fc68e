#include "decoder/model/apply_memory.h"

#include <stdlib.h>

#include "decoder/model/apply_charts.h"

enum {
    WORKSPACES_PER_STREAM = 2 /* of one size: the main thread's, and autograd's */
};

struct stream_workspaces {
    uint64_t key;
    unsigned count;
};

static void start_models(const struct kl_builder *builder, struct kl_device_builder *device)
{
    kl_script_init(&device->memory.script, kl_has(builder->trace, KL_DRIVER_CALLS));
    kl_growth_init(&device->memory.growth, builder->trace->names.capacity);
    kl_roles_init(&device->memory.roles, builder->memory.origins, &device->memory.cache,
                  &device->memory.script.roles);
    kl_passes_init(&device->passes, &builder->trace->names);
    device->memory.pools = (struct kl_pools){.uses = KL_TABLE_OF(struct kl_pool_use)};
    device->workspaces = KL_TABLE_OF(struct stream_workspaces);
}

static void end_models(struct kl_device_builder *device)
{
    kl_script_free(&device->memory.script);
    kl_roles_free(&device->memory.roles);
    kl_growth_free(&device->memory.growth);
    kl_passes_free(&device->passes);
    kl_table_free(&device->memory.pools.uses);
    kl_table_free(&device->workspaces);
    kl_spool_free(&device->memory.event_log.spool);
    device->memory.event_log.count = 0;
}

static inline void update_series(struct kl_device_builder *device, uint32_t stack, uint64_t bytes,
                                 bool is_alloc)
{
    if (device->memory.cache.series)
        kl_usage_change(device->memory.cache.series, stack, (int64_t)(is_alloc ? bytes : -bytes));
}

/* Called for each allocation outside PyTorch's cache when it is freed, or turns out to be a segment
 * of PyTorch's. */
static void on_foreign_end(void *context, struct kl_foreign foreign, bool was_foreign)
{
    struct kl_device_builder *device = context;
    kl_growth_change(&device->memory.growth, foreign.stack, true, foreign.bytes, false);
    update_series(device, foreign.stack, device->memory.cache.reports_only ? 0 : foreign.bytes,
                  false);
    device->memory.growth.activity.frees += was_foreign;
    for (unsigned kind = 0; was_foreign && kind < KL_MOMENTS; kind++) {
        struct kl_moment *moment = &device->memory.cache.moment[kind];
        if (moment->ordinal && foreign.born_ns <= moment->ns)
            *KL_PUSH(&moment->foreign) = foreign;
    }
}

void kl_memory_open(struct kl_builder *builder, struct kl_device_builder *device, unsigned index)
{
    const struct kl_device *properties = kl_device(&builder->trace->names, index);
    device->memory.index = index;
    device->memory.total_bytes = properties ? properties->total_bytes : 0;
    device->memory.bursts = KL_BURSTS;
    kl_cache_init(&device->memory.cache);
    if (builder->options.drawn_blocks)
        device->memory.cache.series =
            kl_usage_new(builder->options.sites, builder->options.drawn_blocks);
    start_models(builder, device);
    builder->memory.driver_memory.on_foreign_end = on_foreign_end;
    builder->memory.driver_memory.listener[index] = device;
    if (builder->memory.state_is_unknown)
        kl_memory_lose_state(device);
}

void kl_memory_free(struct kl_device_builder *device)
{
    end_models(device);
    kl_usage_free(device->memory.cache.series);
    kl_charts_free(&device->charts);
    kl_cache_free(&device->memory.cache);
    kl_table_free(&device->memory.bursts);
    free(device->memory.untracked.readings.item);
}

static inline struct stream_workspaces *workspaces_like(struct kl_device_builder *device,
                                                        const struct kl_record *record)
{
    unsigned kind = kl_workspace_kind(record->field[KL_BYTES]);
    return kind ? kl_table_get(&device->workspaces, record->field[KL_STREAM] << 2 | kind) : NULL;
}

static inline void on_block_allocated(struct kl_builder *builder, struct kl_device_builder *device,
                                      const struct kl_event *event)
{
    struct kl_cache_block *block = device->memory.cache.touched;
    struct stream_workspaces *workspaces = workspaces_like(device, &event->record);
    update_series(device, block->stack, block->requested_bytes, true);
    block->round = builder->run.round;
    block->born_work = kl_work_done(&builder->run);
    block->is_workspace = workspaces && workspaces->count < WORKSPACES_PER_STREAM;
    if (block->is_workspace)
        workspaces->count++;
    if (block->pool)
        kl_pools_add_block(&device->memory.pools, block,
                           builder->open_captures ? builder->captures : 0);
    else if (!block->is_workspace)
        kl_growth_change(&device->memory.growth, block->stack, false, block->requested_bytes, true);
    if (event->signal != KL_HAPPENED)
        return;
    device->allocs++;
    device->memory.growth.activity.passes +=
        kl_passes_enter(&device->passes, event->thread, block->stack);
    kl_roles_note_allocation(&device->memory.roles, block, device->memory.growth.activity.passes);
    kl_growth_tick(&device->memory.growth, event->ns);
}

static inline void on_block_freed(const struct kl_builder *builder,
                                  struct kl_device_builder *device, const struct kl_event *event)
{
    const struct kl_cache_block *block = device->memory.cache.touched;
    struct stream_workspaces *workspaces =
        block->is_workspace ? workspaces_like(device, &event->record) : NULL;
    update_series(device, block->stack, block->requested_bytes, false);
    if (workspaces && workspaces->count)
        workspaces->count--;
    if (!block->pool && !block->is_workspace)
        kl_growth_change(&device->memory.growth, block->stack, false, block->requested_bytes,
                         false);
    device->memory.growth.activity.frees++;
    bool is_suspect = builder->memory.follows_collector ? event->record.flags & KL_COLLECTED
                                                        : block->round != builder->run.round;
    if (is_suspect && event->signal == KL_HAPPENED)
        kl_bursts_free_block(&device->memory.bursts, block, device->allocs,
                             builder->run.round != 0);
}

static void claim_segment(struct kl_builder *builder, struct kl_device_builder *device,
                          const struct kl_event *event)
{
    const uint64_t *field = event->record.field;
    bool is_backed = kl_driver_memory_claim(&builder->memory.driver_memory, field[KL_ADDRESS],
                                            field[KL_BYTES], event->record.op == KL_SEGMENT_MAP);
    if (!is_backed && event->signal == KL_RESTATED && kl_has(builder->trace, KL_DRIVER_MEMORY) &&
        !builder->trace->lost[KL_LOSS_DRIVER_MEMORY])
        kl_cache_remap(&device->memory.cache, field[KL_ADDRESS], field[KL_BYTES], false);
    if (event->signal == KL_RESTATED && field[KL_POOL])
        ((struct kl_pool_use *)kl_table_get(&device->memory.pools.uses, field[KL_POOL]))
            ->is_older_than_window = true;
}

/* Any event may be the last before a gap, so the state is marked after each. */
static void log_event(struct kl_device_builder *device, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    const struct kl_cache_block *block = device->memory.cache.touched;
    if (event->signal == KL_HAPPENED && record->op <= KL_ALLOCATOR_OOM)
        kl_log_event(
            &device->memory.event_log,
            (struct kl_event_log_entry){
                record->op, (uint64_t)event->ns,
                record->field[record->op == KL_ALLOCATOR_OOM ? KL_DEVICE_FREE_BYTES : KL_ADDRESS],
                record->field[KL_BYTES], record->field[KL_STREAM],
                block ? block->pool : record->field[KL_POOL],
                block ? block->stack : record->stack});
    kl_cache_mark(&device->memory.cache, KL_AT_CHOICE, event);
}

void kl_memory_allocator(struct kl_builder *builder, struct kl_device_builder *device,
                         const struct kl_event *event)
{
    struct kl_cache *cache = &device->memory.cache;
    struct kl_replay_script *script = &device->memory.script;
    unsigned op = event->record.op;
    bool happened = event->signal == KL_HAPPENED;
    if (happened && !script->has_begun && cache->valid)
        kl_script_begin(script, cache, &builder->memory.conf, kl_settings_id(&builder->memory));
    kl_cache_apply(cache, event);
    if (op == KL_SEGMENT_ALLOC || op == KL_SEGMENT_MAP)
        claim_segment(builder, device, event);
    if (!cache->valid) {
        kl_memory_lose_state(device);
        return;
    }
    const struct kl_cache_block *block = cache->touched;
    if (op == KL_TENSOR_ALLOC || op == KL_REPORTED_ALLOC)
        on_block_allocated(builder, device, event);
    else if (block && block->freed == cache->ordinal)
        on_block_freed(builder, device, event);
    else if (op == KL_ALLOCATOR_OOM || op == KL_REPORTED_OOM)
        kl_roles_note_failure(&device->memory.roles, event->record.stack, true);
    if (block && block->died && block->pool)
        kl_pools_remove_block(&device->memory.pools, block);
    if (happened && !cache->reports_only)
        kl_script_apply(script, cache, &event->record, kl_awake_bytes(&device->memory));
    if (builder->options.keeps_event_logs)
        log_event(device, event);
}

/* An address is on one GPU, but a mapping's record may not say which. */
void kl_memory_mapping(struct kl_builder *builder, const struct kl_record *record)
{
    const uint64_t *field = record->field;
    bool is_mapped = record->kind == KL_DRIVER_ALLOC;
    KL_EACH_DEVICE (builder, device) {
        if (kl_cache_remap(&device->memory.cache, field[KL_ADDRESS], field[KL_BYTES], is_mapped) &&
            is_mapped)
            kl_driver_memory_claim(&builder->memory.driver_memory, field[KL_ADDRESS],
                                   field[KL_BYTES], true);
    }
}

/* Without PyTorch's cache, the peak is that of the driver's memory. */
void kl_memory_driver_call(struct kl_device_builder *device, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    if (kl_space_domain(record->op) == KL_DOMAIN_HOST)
        return;
    if (record->op != KL_SPACE_STREAM_ORDERED)
        kl_untracked_note_call(&device->memory.untracked, event);
    if (record->kind != KL_DRIVER_ALLOC || !kl_is_resident(record->op, record->device))
        return;
    kl_growth_change(&device->memory.growth, record->stack, true, record->field[KL_BYTES], true);
    update_series(device, record->stack,
                  device->memory.cache.reports_only ? 0 : record->field[KL_BYTES], true);
    if (event->signal != KL_HAPPENED)
        return;
    kl_growth_tick(&device->memory.growth, event->ns);
    if (!device->memory.cache.has_sequence &&
        kl_held_bytes(&device->memory) > device->memory.peak_held_bytes) {
        device->memory.peak_held_bytes = kl_held_bytes(&device->memory);
        kl_cache_mark(&device->memory.cache, KL_AT_PEAK, event);
    }
}

void kl_memory_driver_failure(struct kl_device_builder *device, const struct kl_event *event)
{
    device->memory.cache.under_pressure = true;
    kl_roles_note_failure(&device->memory.roles, event->record.stack, false);
    kl_cache_mark(&device->memory.cache, KL_AT_DRIVER_FAILURE, event);
    kl_script_driver_failure(&device->memory.script,
                             kl_awake_bytes(&device->memory) + event->record.field[KL_BYTES]);
}

static void note_ceiling(struct kl_device_builder *device, int64_t unaccounted_bytes)
{
    if (unaccounted_bytes >= 0 && (uint64_t)unaccounted_bytes < device->memory.total_bytes)
        kl_script_note(&device->memory.script, KL_SCRIPT_CEILING,
                       device->memory.total_bytes - (uint64_t)unaccounted_bytes);
}

/* The ceiling is not moved in the middle of an allocation for which the driver has just failed. */
void kl_memory_sample(struct kl_builder *builder, struct kl_device_builder *device,
                      const struct kl_event *event)
{
    if (builder->memory.state_is_unknown || builder->trace->lost[KL_LOSS_DRIVER_MEMORY])
        return;
    device->memory.untracked.loaded_ns = builder->loaded_ns;
    int64_t unaccounted =
        kl_untracked_sample(&device->memory.untracked, event, kl_held_bytes(&device->memory));
    if (!device->memory.script.failed_total_bytes && !device->memory.script.needs_check)
        note_ceiling(device, unaccounted);
}

void kl_memory_lose_state(struct kl_device_builder *device)
{
    if (device->memory.cache.valid)
        kl_cache_invalidate(&device->memory.cache);
    device->memory.script.is_cut_short = true;
    device->memory.growth.is_frozen = true;
    device->memory.untracked.has_waiting = false;
}

void kl_memory_begin_state(struct kl_builder *builder, struct kl_device_builder *device)
{
    kl_cache_begin_state(&device->memory.cache);
    if (device->memory.cache.series)
        kl_usage_restart(device->memory.cache.series);
    end_models(device);
    start_models(builder, device);
}

void kl_memory_resume(struct kl_builder *builder, struct kl_device_builder *device, int64_t ns)
{
    struct kl_event now = {.ns = ns};
    kl_record_usage(device, ns);
    if (!builder->run.counts.events)
        builder->memory.driver_memory.peak_bytes[device->memory.index] =
            builder->memory.driver_memory.bytes[device->memory.index];
    if (!device->memory.cache.valid)
        return;
    kl_cache_end_state(&device->memory.cache, ns);
    kl_cache_mark(&device->memory.cache, KL_AT_WINDOW_START, &now);
    kl_growth_restart(&device->memory.growth);
    if (!device->memory.cache.moment[KL_AT_PEAK].ordinal && kl_held_bytes(&device->memory)) {
        device->memory.peak_held_bytes = kl_held_bytes(&device->memory);
        kl_cache_mark(&device->memory.cache, KL_AT_PEAK, &now);
    }
    if (device->memory.cache.segments.count && !device->memory.script.has_begun)
        kl_script_begin(&device->memory.script, &device->memory.cache, &builder->memory.conf,
                        kl_settings_id(&builder->memory));
}

void kl_memory_close(struct kl_builder *builder, struct kl_device_builder *device)
{
    device->memory.untracked.loaded_ns = builder->loaded_ns;
    note_ceiling(device, kl_untracked_finish(&device->memory.untracked));
    kl_script_finish(&device->memory.script);
    kl_bursts_finish(&device->memory.bursts, device->allocs, builder->run.round != 0);
    device->memory.cache.was_ever_invalid |= builder->trace->lost[KL_LOSS_ALLOCATOR] != 0;
    kl_cache_mark(&device->memory.cache, KL_AT_END, &(struct kl_event){.ns = builder->run.last_ns});
    kl_record_usage(device, builder->run.last_ns);
    kl_cache_finish(&device->memory.cache);
    if (device->memory.cache.series)
        kl_usage_finish(device->memory.cache.series);
}

#include "decoder/model/apply_memory.h"

#include <stdlib.h>

#include "decoder/model/apply_charts.h"

/* cuBLAS's workspaces come from the cache and are never freed: one for each stream and thread. */
static const uint64_t workspace_sizes[] = {KL_CUBLAS_WORKSPACE_BYTES, 32 * KL_MIB, KL_MIB};

enum {
    WORKSPACES_A_STREAM = 2 /* of one size: the main thread's, and autograd's */
};

struct stream_workspaces {
    uint64_t key;
    unsigned count;
};

static void start_models(const struct kl_model *model, struct kl_device_model *device)
{
    kl_script_init(&device->script, !model->trace->snapshot);
    kl_growth_init(&device->growth, model->trace->names.capacity);
    kl_passes_init(&device->passes, &model->trace->names);
    device->pools = (struct kl_pools){.uses = KL_TABLE_OF(struct kl_pool_use)};
    device->workspaces = KL_TABLE_OF(struct stream_workspaces);
}

static void end_models(struct kl_device_model *device)
{
    kl_script_free(&device->script);
    kl_growth_free(&device->growth);
    kl_passes_free(&device->passes);
    kl_table_free(&device->pools.uses);
    kl_table_free(&device->workspaces);
    kl_spool_free(&device->event_log.spool);
    device->event_log.count = 0;
}

static inline void draw_change(struct kl_device_model *device, uint32_t stack, uint64_t bytes,
                               bool is_taken)
{
    if (device->cache.series)
        kl_usage_change(device->cache.series, stack, (int64_t)(is_taken ? bytes : -bytes));
}

/* Told of each foreign allocation as it ends, or turns out to be a segment of PyTorch's. */
static void on_foreign_end(void *context, struct kl_foreign foreign, bool was_foreign)
{
    struct kl_device_model *device = context;
    kl_growth_change(&device->growth, foreign.stack, true, foreign.bytes, false);
    draw_change(device, foreign.stack, device->cache.reports_only ? 0 : foreign.bytes, false);
    device->growth.activity.frees += was_foreign;
    for (unsigned kind = 0; was_foreign && kind < KL_MOMENTS; kind++) {
        struct kl_moment *moment = &device->cache.moment[kind];
        if (moment->ordinal && foreign.born_ns <= moment->ns)
            *KL_PUSH(&moment->foreign) = foreign;
    }
}

void kl_memory_open(struct kl_model *model, struct kl_device_model *device, unsigned index)
{
    const struct kl_device *card = kl_device(&model->trace->names, index);
    device->index = index;
    device->total_bytes = card ? card->total_bytes : 0;
    device->bursts = KL_BURSTS;
    kl_cache_init(&device->cache);
    if (model->options.drawn_blocks)
        device->cache.series = kl_usage_new(model->options.sites, model->options.drawn_blocks);
    start_models(model, device);
    model->driver_memory.on_foreign_end = on_foreign_end;
    model->driver_memory.listener[index] = device;
    if (model->state_is_unknown)
        kl_memory_lose_state(device);
}

void kl_memory_free(struct kl_device_model *device)
{
    end_models(device);
    kl_usage_free(device->cache.series);
    kl_charts_free(&device->charts);
    kl_cache_free(&device->cache);
    kl_table_free(&device->bursts);
    free(device->untracked.readings.item);
}

static inline struct stream_workspaces *workspaces_like(struct kl_device_model *device,
                                                        const struct kl_record *record)
{
    for (size_t index = 0; index < KL_COUNT(workspace_sizes); index++) {
        if (record->field[KL_BYTES] == workspace_sizes[index])
            return kl_table_get(&device->workspaces, record->field[KL_STREAM] << 2 | index);
    }
    return NULL;
}

static inline void take_block(struct kl_model *model, struct kl_device_model *device,
                              const struct kl_event *event)
{
    struct kl_cache_block *block = device->cache.touched;
    struct stream_workspaces *workspaces = workspaces_like(device, &event->record);
    draw_change(device, block->stack, block->requested_bytes, true);
    block->round = model->round;
    block->born_work = kl_work_done(model);
    block->is_workspace = workspaces && workspaces->count < WORKSPACES_A_STREAM;
    if (block->is_workspace)
        workspaces->count++;
    if (block->pool)
        kl_pools_take(&device->pools, block, model->open_captures ? model->captures : 0);
    else if (!block->is_workspace)
        kl_growth_change(&device->growth, block->stack, false, block->requested_bytes, true);
    if (event->signal != KL_HAPPENED)
        return;
    device->allocs++;
    device->growth.activity.passes += kl_passes_enter(&device->passes, event->thread, block->stack);
    kl_growth_tick(&device->growth, event->ns);
}

static inline void let_go(const struct kl_model *model, struct kl_device_model *device,
                          const struct kl_event *event)
{
    const struct kl_cache_block *block = device->cache.touched;
    struct stream_workspaces *workspaces =
        block->is_workspace ? workspaces_like(device, &event->record) : NULL;
    draw_change(device, block->stack, block->requested_bytes, false);
    if (workspaces && workspaces->count)
        workspaces->count--;
    if (!block->pool && !block->is_workspace)
        kl_growth_change(&device->growth, block->stack, false, block->requested_bytes, false);
    device->growth.activity.frees++;
    bool is_suspect = model->follows_collector ? event->record.flags & KL_COLLECTED
                                               : block->round != model->round;
    if (is_suspect && event->signal == KL_HAPPENED)
        kl_bursts_free_block(&device->bursts, block, device->allocs, model->round != 0);
}

static void claim_segment(struct kl_model *model, struct kl_device_model *device,
                          const struct kl_event *event)
{
    const uint64_t *field = event->record.field;
    kl_driver_memory_claim(&model->driver_memory, field[KL_ADDRESS], field[KL_BYTES],
                           event->record.op == KL_SEGMENT_MAP);
    if (event->signal == KL_RESTATED && field[KL_POOL])
        ((struct kl_pool_use *)kl_table_get(&device->pools.uses, field[KL_POOL]))
            ->is_older_than_window = true;
}

/* Any event may be the last before a gap, so the state is marked after each. */
static void log_event(struct kl_device_model *device, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    const struct kl_cache_block *block = device->cache.touched;
    if (event->signal == KL_HAPPENED && record->op <= KL_ALLOCATOR_OOM)
        kl_log_event(
            &device->event_log,
            (struct kl_event_log_entry){
                record->op, (uint64_t)event->ns,
                record->field[record->op == KL_ALLOCATOR_OOM ? KL_DEVICE_FREE_BYTES : KL_ADDRESS],
                record->field[KL_BYTES], record->field[KL_STREAM],
                block ? block->pool : record->field[KL_POOL],
                block ? block->stack : record->stack});
    kl_cache_mark(&device->cache, KL_AT_CHOICE, event);
}

void kl_memory_allocator(struct kl_model *model, struct kl_device_model *device,
                         const struct kl_event *event)
{
    struct kl_cache *cache = &device->cache;
    struct kl_replay_script *script = &device->script;
    unsigned op = event->record.op;
    bool happened = event->signal == KL_HAPPENED;
    if (happened && !script->has_begun && cache->valid)
        kl_script_begin(script, cache, &model->conf, kl_settings_id(model));
    kl_cache_apply(cache, event);
    if (op == KL_SEGMENT_ALLOC || op == KL_SEGMENT_MAP)
        claim_segment(model, device, event);
    if (!cache->valid) {
        kl_memory_lose_state(device);
        return;
    }
    const struct kl_cache_block *block = cache->touched;
    if (op == KL_TENSOR_ALLOC || op == KL_REPORTED_ALLOC)
        take_block(model, device, event);
    else if (block && block->freed == cache->ordinal)
        let_go(model, device, event);
    if (block && block->died && block->pool)
        kl_pools_give_back(&device->pools, block);
    if (happened && !cache->reports_only)
        kl_script_apply(script, cache, &event->record, kl_held_bytes(model, device));
    if (model->options.keeps_event_logs)
        log_event(device, event);
}

/* Without PyTorch's cache, the peak is that of the driver's memory. */
void kl_memory_driver_call(struct kl_model *model, struct kl_device_model *device,
                           const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    if (kl_space_domain(record->op) == KL_DOMAIN_HOST)
        return;
    if (record->op != KL_SPACE_STREAM_ORDERED)
        kl_untracked_note_call(&device->untracked, event);
    if (record->kind != KL_DRIVER_ALLOC || !kl_is_resident(record->op, record->device))
        return;
    kl_growth_change(&device->growth, record->stack, true, record->field[KL_BYTES], true);
    draw_change(device, record->stack, device->cache.reports_only ? 0 : record->field[KL_BYTES],
                true);
    if (event->signal != KL_HAPPENED)
        return;
    kl_growth_tick(&device->growth, event->ns);
    if (!device->cache.has_sequence && kl_held_bytes(model, device) > device->peak_held_bytes) {
        device->peak_held_bytes = kl_held_bytes(model, device);
        kl_cache_mark(&device->cache, KL_AT_PEAK, event);
    }
}

void kl_memory_driver_failure(struct kl_model *model, struct kl_device_model *device,
                              const struct kl_event *event)
{
    device->cache.under_pressure = true;
    kl_cache_mark(&device->cache, KL_AT_DRIVER_FAILURE, event);
    kl_script_denied(&device->script, kl_held_bytes(model, device) + event->record.field[KL_BYTES]);
}

static void note_ceiling(struct kl_device_model *device, int64_t unaccounted_bytes)
{
    if (unaccounted_bytes >= 0 && (uint64_t)unaccounted_bytes < device->total_bytes)
        kl_script_note(&device->script, KL_SCRIPT_CEILING,
                       device->total_bytes - (uint64_t)unaccounted_bytes);
}

/* A ceiling is not moved in the middle of a request that the driver has just denied. */
void kl_memory_sample(struct kl_model *model, struct kl_device_model *device,
                      const struct kl_event *event)
{
    if (model->state_is_unknown || model->trace->lost[KL_LOSS_DRIVER_MEMORY])
        return;
    device->untracked.loaded_ns = model->loaded_ns;
    int64_t unaccounted =
        kl_untracked_sample(&device->untracked, event, kl_held_bytes(model, device));
    if (!device->script.denied_bytes && !device->script.needs_check)
        note_ceiling(device, unaccounted);
}

void kl_memory_lose_state(struct kl_device_model *device)
{
    if (device->cache.valid)
        kl_cache_invalidate(&device->cache);
    device->script.is_cut_short = true;
    device->growth.is_frozen = true;
    device->untracked.has_waiting = false;
}

void kl_memory_begin_state(struct kl_model *model, struct kl_device_model *device)
{
    kl_cache_begin_state(&device->cache);
    if (device->cache.series)
        kl_usage_restart(device->cache.series);
    end_models(device);
    start_models(model, device);
}

void kl_memory_resume(struct kl_model *model, struct kl_device_model *device, int64_t ns)
{
    struct kl_event now = {.ns = ns};
    kl_draw_state(model, device, ns);
    if (!model->counts.events)
        model->driver_memory.peak_bytes[device->index] = model->driver_memory.bytes[device->index];
    if (!device->cache.valid)
        return;
    kl_cache_end_state(&device->cache, ns);
    kl_cache_mark(&device->cache, KL_AT_OPENING, &now);
    kl_growth_restart(&device->growth);
    if (!device->cache.moment[KL_AT_PEAK].ordinal && kl_held_bytes(model, device)) {
        device->peak_held_bytes = kl_held_bytes(model, device);
        kl_cache_mark(&device->cache, KL_AT_PEAK, &now);
    }
    if (device->cache.segments.count && !device->script.has_begun)
        kl_script_begin(&device->script, &device->cache, &model->conf, kl_settings_id(model));
}

void kl_memory_close(struct kl_model *model, struct kl_device_model *device)
{
    device->untracked.loaded_ns = model->loaded_ns;
    note_ceiling(device, kl_untracked_finish(&device->untracked));
    kl_script_finish(&device->script);
    kl_bursts_finish(&device->bursts, device->allocs, model->round != 0);
    device->cache.was_ever_invalid |= model->trace->lost[KL_LOSS_ALLOCATOR] != 0;
    kl_cache_mark(&device->cache, KL_AT_END, &(struct kl_event){.ns = model->last_ns});
    kl_draw_state(model, device, model->last_ns);
    kl_cache_finish(&device->cache);
    if (device->cache.series)
        kl_usage_finish(device->cache.series);
}

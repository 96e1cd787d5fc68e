#include "decoder/model/model.h"

#include <stdlib.h>

enum {
    EVENTS_PER_PROGRESS = 1 << 18,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_DEINITIALIZED = 4,
};

/* Calls with no known device count as the first one's, which is right for nearly every job. */
static inline struct kl_device_model *device_of(struct kl_model *model, unsigned index)
{
    if (index >= KL_MAX_DEVICES)
        index = 0;
    if (__builtin_expect(model->device[index] != NULL, 1))
        return model->device[index];
    const struct kl_device *facts = kl_device(&model->trace->names, index);
    struct kl_device_model *device = kl_new(1, sizeof *device);
    kl_cache_init(&device->cache);
    if (model->state_is_unknown)
        kl_cache_invalidate(&device->cache);
    kl_cycles_init(&device->cycles);
    kl_issuing_init(&device->issuing, facts ? facts->multiprocessors : 0);
    model->device[index] = device;
    return device;
}

#define FOR_EACH_DEVICE(model, name)                                    \
    for (struct kl_device_model **slot = (model)->device, *name = NULL; \
         slot < (model)->device + KL_MAX_DEVICES; slot++)               \
        if (((name) = *slot))

static inline void end_period(struct kl_model *model, enum kl_period_end end)
{
    if (end == KL_PERIOD_GOES_ON)
        return;
    FOR_EACH_DEVICE (model, device) {
        kl_cycles_end_period(&device->cycles, end);
        if (end == KL_PERIOD_DROP_ALL)
            kl_issuing_drop_all(&device->issuing);
    }
}

static inline void note_work(struct kl_model *model, const struct kl_event *event)
{
    model->last_work_ns = event->ns;
    end_period(model, kl_steady_tick(&model->steady, event->ns));
}

static void feed(struct kl_model *model, const struct kl_event *event, uint32_t stack)
{
    struct kl_device_model *device = device_of(model, event->record.device);
    note_work(model, event);
    kl_issuing_apply(&device->issuing, event, stack, &model->steady);
    kl_cycles_apply(&device->cycles, event, stack);
}

/* Where stacks are sampled, a launch is put down to the latest stack seen for its kernel. */
static void apply_launch(struct kl_model *model, const struct kl_event *event)
{
    uint32_t kernel = (uint32_t)event->record.field[KL_LAUNCH_KERNEL];
    uint32_t *known = &model->kernel_stack[kernel < model->trace->names.capacity ? kernel : 0];
    if (!*known)
        end_period(model, kl_steady_unsettle(&model->steady, event->ns));
    if (!*known || event->record.stack)
        *known = (event->record.stack & KL_MAX_NAME_ID) + 1;
    model->counts.launches++;
    device_of(model, event->record.device)->launches++;
    feed(model, event, kernel ? *known - 1 : event->record.stack);
}

static void refuse(struct kl_model *model, const struct kl_event *event)
{
    struct kl_device_model *device = device_of(model, event->record.device);
    if (!device->refusal.by_driver)
        device->earlier_refusal = device->refusal;
    device->refusal = (struct kl_refusal){
        .happened = true,
        .by_driver = event->record.kind == KL_DRIVER_ALLOC,
        .ns = event->ns,
        .bytes = event->record.field[KL_BYTES],
        .stack = event->record.stack,
        .work_before = model->counts.launches + model->counts.graph_launches,
        .steps_before = model->steady.steps,
    };
}

static bool follows_allocator_loss(const struct kl_trace *trace, const struct kl_event *event)
{
    return trace->lost[KL_LOSS_ALLOCATOR] && event->ns >= trace->first_loss_ns[KL_LOSS_ALLOCATOR];
}

static void apply_allocator(struct kl_model *model, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    struct kl_device_model *device = device_of(model, record->device);
    if (follows_allocator_loss(model->trace, event) && device->cache.valid)
        kl_cache_invalidate(&device->cache);
    kl_cache_apply(&device->cache, event);
    if (event->signal == KL_RESTATED)
        return;
    if (record->op == KL_TENSOR_ALLOC || record->op == KL_REPORTED_ALLOC) {
        model->counts.tensor_allocs++;
        note_work(model, event);
    } else if (record->op == KL_ALLOCATOR_OOM || record->op == KL_REPORTED_OOM) {
        refuse(model, event);
    }
    kl_cycles_apply(&device->cycles, event, record->stack);
}

static void apply_driver_memory(struct kl_model *model, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    struct kl_driver_change change =
        kl_driver_memory_apply(&model->driver_memory, record, event->signal == KL_RESTATED);
    struct kl_device_model *device = device_of(model, change.device);
    model->uses_legacy_ipc |= change.space == KL_SPACE_IMPORTED;
    if (event->signal == KL_RESTATED)
        return;
    bool allocates = record->kind == KL_DRIVER_ALLOC;
    bool takes_memory =
        change.space == KL_SPACE_ARRAY || (change.bytes && change.space != KL_SPACE_REGISTERED);
    model->counts.driver_allocs += allocates && takes_memory;
    model->counts.driver_frees += !allocates && takes_memory;
    /* Whoever was refused has freed something and got what it wanted. */
    if (allocates && device->refusal.by_driver && change.bytes >= device->refusal.bytes)
        device->refusal = device->earlier_refusal;
    note_work(model, event);
    kl_issuing_apply(&device->issuing, event, record->stack, &model->steady);
    kl_cycles_driver_call(&device->cycles, event, change);
}

static void apply_control(struct kl_model *model, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    if (record->op == KL_SETTINGS_INITIAL || record->op == KL_SETTINGS_CHANGED) {
        model->settings[record->op == KL_SETTINGS_CHANGED] = (uint32_t)record->field[KL_VALUE];
    } else if (record->op == KL_MEMORY_FRACTION) {
        memcpy(&device_of(model, record->device)->memory_fraction, &record->field[KL_VALUE],
               sizeof(double));
    } else if (record->op == KL_EMPTY_CACHE) {
        model->counts.empty_cache_calls++;
        FOR_EACH_DEVICE (model, device) {
            device->cache.in_empty_cache = true;
            kl_cycles_apply(&device->cycles, event, record->stack);
        }
    }
}

static void apply_sample(struct kl_model *model, const struct kl_event *event)
{
    struct kl_device_model *device = device_of(model, event->record.device);
    uint64_t bytes = event->record.field[KL_SAMPLE_PROCESS_BYTES];
    model->counts.samples++;
    if (bytes != KL_UNKNOWN && bytes > device->peak_process_bytes)
        device->peak_process_bytes = bytes;
    kl_issuing_apply(&device->issuing, event, 0, &model->steady);
}

static void apply_not_run(struct kl_model *model, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    if (record->flags & KL_UNFINISHED) {
        if (model->unfinished_count < KL_MAX_UNFINISHED)
            model->unfinished[model->unfinished_count++] = *event;
        return;
    }
    if (record->result == 0) {
        model->counts.captured_launches += record->kind == KL_LAUNCH;
        end_period(model, kl_steady_unsettle(&model->steady, event->ns));
        return;
    }
    /* Libraries routinely let go of their contexts after the driver has shut down. */
    model->counts.failed_calls += record->result != CUDA_DEINITIALIZED;
    if (record->kind == KL_DRIVER_ALLOC && record->result == CUDA_OUT_OF_MEMORY &&
        kl_space_domain(record->op) != KL_DOMAIN_HOST) {
        device_of(model, record->device)->cache.under_pressure = true;
        refuse(model, event);
    }
}

static void apply_work(struct kl_model *model, const struct kl_event *event, uint64_t *count)
{
    ++*count;
    feed(model, event, event->record.stack);
}

static void apply_record(struct kl_model *model, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    switch (record->kind) {
    case KL_ALLOCATOR:
        apply_allocator(model, event);
        break;
    case KL_LAUNCH:
        apply_launch(model, event);
        break;
    case KL_GRAPH:
        if (record->op == KL_GRAPH_LAUNCH)
            apply_work(model, event, &model->counts.graph_launches);
        break;
    case KL_COPY:
        apply_work(model, event, &model->counts.copies);
        break;
    case KL_MEMSET:
        apply_work(model, event, &model->counts.memsets);
        break;
    case KL_SYNC:
        if (record->op != KL_SYNC_STREAM_WAIT)
            apply_work(model, event, &model->counts.syncs);
        break;
    case KL_DRIVER_ALLOC:
    case KL_DRIVER_FREE:
        apply_driver_memory(model, event);
        break;
    case KL_CONTEXT:
        kl_driver_memory_apply(&model->driver_memory, record, false);
        break;
    case KL_CONTROL:
        apply_control(model, event);
        break;
    case KL_MARK:
        if (record->flags & KL_OPENS_STEP)
            end_period(model, kl_steady_step(&model->steady, event->ns));
        break;
    case KL_IPC:
        model->uses_legacy_ipc |= record->op == KL_IPC_EXPORT_MEMORY;
        break;
    default:
        apply_sample(model, event);
    }
}

static void lose_state(struct kl_model *model)
{
    model->state_is_unknown = true;
    model->driver_memory_has_gap = true;
    FOR_EACH_DEVICE (model, device)
        kl_cache_invalidate(&device->cache);
}

static void apply_signal(struct kl_model *model, enum kl_signal signal)
{
    model->awaits_first_event = true;
    if (signal == KL_GAP || signal == KL_STATE_ENDS_PARTIAL)
        lose_state(model);
    if (signal != KL_STATE_BEGINS)
        return;
    model->state_is_unknown = false;
    kl_driver_memory_clear(&model->driver_memory);
    FOR_EACH_DEVICE (model, device)
        kl_cache_begin_state(&device->cache);
}

/* The first event of the trace, or after a gap or a keyframe, dates what came before it. */
static void resume(struct kl_model *model, const struct kl_event *event)
{
    model->awaits_first_event = false;
    if (!model->counts.events)
        model->first_ns = event->ns;
    end_period(model, kl_steady_unsettle(&model->steady, event->ns));
    /* After a loss the recorder's own keyframes are wrong too. */
    if (follows_allocator_loss(model->trace, event))
        lose_state(model);
    FOR_EACH_DEVICE (model, device)
        kl_cache_end_state(&device->cache, event->ns);
}

static inline void apply(struct kl_model *model, const struct kl_event *event)
{
    if (event->signal == KL_HAPPENED) {
        if (__builtin_expect(model->awaits_first_event, 0))
            resume(model, event);
        model->counts.events++;
        if (event->ns > model->last_ns)
            model->last_ns = event->ns;
    } else if (event->signal != KL_RESTATED) {
        apply_signal(model, event->signal);
        return;
    }
    if (kl_record_ran(&event->record))
        apply_record(model, event);
    else
        apply_not_run(model, event);
}

struct kl_model *kl_model_build(struct kl_trace *trace, kl_progress *progress, void *context)
{
    struct kl_model *model = kl_new(1, sizeof *model);
    model->trace = trace;
    model->awaits_first_event = true;
    model->kernel_stack = kl_new(trace->names.capacity + 1, sizeof *model->kernel_stack);
    model->driver_memory_has_gap = trace->lost[KL_LOSS_DRIVER_MEMORY] != 0;
    kl_driver_memory_init(&model->driver_memory);

    struct kl_event event;
    for (uint64_t count = 1; kl_trace_next(trace, &event); count++) {
        apply(model, &event);
        if (count % EVENTS_PER_PROGRESS == 0 && progress)
            progress(context, trace->progress);
    }

    end_period(model, kl_steady_finish(&model->steady, model->last_work_ns));
    for (unsigned index = 0; index < KL_MAX_DEVICES; index++) {
        if (kl_device(&trace->names, index))
            device_of(model, index);
    }
    FOR_EACH_DEVICE (model, device) {
        device->cache.was_ever_invalid |= trace->lost[KL_LOSS_ALLOCATOR] != 0;
        kl_cache_finish(&device->cache);
    }
    return model;
}

void kl_model_free(struct kl_model *model)
{
    FOR_EACH_DEVICE (model, device) {
        kl_cache_free(&device->cache);
        kl_cycles_free(&device->cycles);
        kl_issuing_free(&device->issuing);
        free(device);
    }
    kl_driver_memory_free(&model->driver_memory);
    free(model->kernel_stack);
    free(model);
}

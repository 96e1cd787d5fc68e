#include "decoder/model/model.h"

#include <stdlib.h>

#include "decoder/model/books.h"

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
    kl_books_open(model, device, index);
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
    bool launches = event->record.kind == KL_LAUNCH || event->record.kind == KL_GRAPH;
    device->growth.activity.launches += launches;
    device->growth.activity.turns += event->record.kind == KL_SYNC;
    kl_growth_tick(&device->growth, event->ns);
}

/* Where stacks are sampled, a launch is put down to the latest stack seen for its kernel. */
static void apply_launch(struct kl_model *model, const struct kl_event *event)
{
    uint32_t kernel = (uint32_t)event->record.field[KL_LAUNCH_KERNEL];
    uint32_t *known = &model->kernel_stack[kernel < model->trace->names.capacity ? kernel : 0];
    if (!*known) {
        model->loaded_ns = event->ns;
        end_period(model, kl_steady_unsettle(&model->steady, event->ns));
    }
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
    const struct kl_refusal *earlier = &device->earlier_refusal;
    device->refusal = (struct kl_refusal){
        .happened = true,
        .by_driver = event->record.kind == KL_DRIVER_ALLOC,
        .ns = event->ns,
        .bytes = event->record.field[KL_BYTES],
        .stack = event->record.stack,
        .native_stack = (uint32_t)event->record.field[KL_DRIVER_NATIVE_STACK],
        .work_before = model->counts.launches + model->counts.graph_launches,
        .steps_before = model->steady.steps,
        .allocs_before = model->counts.tensor_allocs,
        .steps_with_one = earlier->steps_with_one +
 (!earlier->happened || earlier->steps_before != model->steady.steps),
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
        kl_books_lose_state(device);
    kl_books_allocator(model, device, event);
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
    struct kl_driver_change change = kl_driver_memory_apply(&model->driver_memory, event);
    struct kl_device_model *device = device_of(model, change.device);
    kl_books_driver_call(model, device, event);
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

static void apply_settings(struct kl_model *model, const struct kl_record *record)
{
    struct kl_arena arena = {0};
    const char *text = kl_string(&model->trace->names, record->field[KL_VALUE]);
    model->settings[record->op == KL_SETTINGS_CHANGED] = (uint32_t)record->field[KL_VALUE];
    kl_conf_apply(&model->conf, text ? text : "", model->release, true, &arena);
    kl_arena_free(&arena);
}

/* One that names no device is for all. */
static void apply_control(struct kl_model *model, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    const struct kl_device_model *named =
        record->device < KL_MAX_DEVICES ? device_of(model, record->device) : NULL;
    if (record->op == KL_SETTINGS_INITIAL || record->op == KL_SETTINGS_CHANGED)
        apply_settings(model, record);
    if (record->op == KL_MEMORY_FRACTION)
        memcpy(&device_of(model, record->device)->memory_fraction, &record->field[KL_VALUE],
               sizeof(double));
    model->counts.empty_cache_calls += record->op == KL_EMPTY_CACHE;
    FOR_EACH_DEVICE (model, device) {
        if (named && device != named)
            continue;
        kl_demand_control(&device->demand, record);
        if (record->op == KL_EMPTY_CACHE) {
            device->cache.in_empty_cache = true;
            kl_cycles_apply(&device->cycles, event, record->stack);
        }
    }
}

static void mark_choice(struct kl_model *model, int64_t ns)
{
    model->mark_after_ns = INT64_MAX;
    FOR_EACH_DEVICE (model, device)
        kl_cache_mark(&device->cache, KL_AT_CHOICE, &(struct kl_event){.ns = ns});
}

static void apply_mark(struct kl_model *model, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    bool opens_step = record->flags & KL_OPENS_STEP;
    model->backward_passes += record->op == KL_MARK_BACKWARD;
    model->round += record->op == KL_MARK_BACKWARD || (opens_step && !model->backward_passes);
    FOR_EACH_DEVICE (model, device) {
        device->growth.activity.turns += record->op == KL_MARK_BACKWARD;
        if (opens_step)
            kl_growth_step(&device->growth, event->ns);
    }
    if (!opens_step)
        return;
    end_period(model, kl_steady_step(&model->steady, event->ns));
    model->last_step = record->field[KL_MARK_STEP] ? record->field[KL_MARK_STEP] : model->steady.steps;
    if (model->keeps_transcripts)
        *KL_PUSH(&model->steps_ns) = event->ns;
    if (model->steady.steps == 2)
        model->second_step_ns = event->ns;
    model->first_step = model->first_step ? model->first_step : model->last_step;
    if (model->when.kind == KL_WHEN_STEP && model->when.step == model->last_step)
        mark_choice(model, event->ns);
}

/* A capture that fails has ended all the same. */
static void apply_capture(struct kl_model *model, const struct kl_event *event)
{
    bool begins = event->record.op == KL_GRAPH_BEGIN_CAPTURE;
    if (event->record.op == KL_GRAPH_INSTANTIATE)
        model->loaded_ns = event->ns;
    if (!begins && event->record.op != KL_GRAPH_END_CAPTURE)
        return;
    model->captures += begins;
    model->open_captures = begins ? model->open_captures + 1 : model->open_captures - (model->open_captures > 0);
    FOR_EACH_DEVICE (model, device)
        kl_demand_note(&device->demand, KL_DEMAND_CAPTURES, model->open_captures);
}

static void apply_sample(struct kl_model *model, const struct kl_event *event)
{
    struct kl_device_model *device = device_of(model, event->record.device);
    uint64_t bytes = event->record.field[KL_SAMPLE_PROCESS_BYTES];
    model->counts.samples++;
    if (bytes != KL_UNKNOWN && bytes > device->peak_process_bytes)
        device->peak_process_bytes = bytes;
    kl_books_sample(model, device, event);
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
    if (record->kind == KL_GRAPH && record->op == KL_GRAPH_END_CAPTURE)
        apply_capture(model, event);
    /* Libraries routinely let go of their contexts after the driver has shut down. */
    model->counts.failed_calls += record->result != CUDA_DEINITIALIZED;
    if (record->kind == KL_DRIVER_ALLOC && record->result == CUDA_OUT_OF_MEMORY &&
        kl_space_domain(record->op) != KL_DOMAIN_HOST) {
        kl_books_denial(model, device_of(model, record->device), event);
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
        else
            apply_capture(model, event);
        break;
    case KL_COPY:
        apply_work(model, event, &model->counts.copies);
        break;
    case KL_MEMSET:
        apply_work(model, event, &model->counts.memsets);
        break;
    case KL_SYNC:
        if (record->op == KL_SYNC_EVENT)
            kl_demand_waited(&device_of(model, record->device)->demand);
        if (record->op != KL_SYNC_STREAM_WAIT)
            apply_work(model, event, &model->counts.syncs);
        break;
    case KL_DRIVER_ALLOC:
    case KL_DRIVER_FREE:
        apply_driver_memory(model, event);
        break;
    case KL_CONTEXT:
        model->loaded_ns = event->ns;
        kl_driver_memory_apply(&model->driver_memory, event);
        break;
    case KL_CONTROL:
        apply_control(model, event);
        break;
    case KL_MARK:
        apply_mark(model, event);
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
        kl_books_lose_state(device);
}

static void apply_signal(struct kl_model *model, enum kl_signal signal)
{
    model->awaits_first_event = true;
    if (signal == KL_GAP || signal == KL_STATE_ENDS_PARTIAL)
        lose_state(model);
    if (signal != KL_STATE_BEGINS)
        return;
    model->state_is_unknown = false;
    model->conf = kl_default_conf();
    kl_driver_memory_clear(&model->driver_memory);
    FOR_EACH_DEVICE (model, device)
        kl_books_begin_state(model, device);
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
        kl_books_resume(model, device, event->ns);
}

static inline void apply(struct kl_model *model, const struct kl_event *event)
{
    if (event->signal == KL_HAPPENED) {
        if (__builtin_expect(model->awaits_first_event, 0))
            resume(model, event);
        if (__builtin_expect(event->ns > model->mark_after_ns, 0))
            mark_choice(model, model->when.ns);
        /* A snapshot's other events are inferred. */
        model->counts.events += !model->trace->snapshot || event->record.kind == KL_ALLOCATOR;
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

struct kl_model *kl_model_build(struct kl_trace *trace, struct kl_model_options options)
{
    struct kl_model *model = kl_new(1, sizeof *model);
    model->trace = trace;
    model->when = options.when;
    model->keeps_transcripts = options.keeps_transcripts;
    model->mark_after_ns = options.when.kind == KL_WHEN_TIME ? options.when.ns : INT64_MAX;
    model->conf = kl_default_conf();
    model->release = kl_parse_release(kl_fact(&trace->names, KL_FACT_TORCH_VERSION));
    model->follows_collector = kl_fact(&trace->names, KL_FACT_COLLECTOR) != NULL;
    model->awaits_first_event = true;
    model->kernel_stack = kl_new(trace->names.capacity + 1, sizeof *model->kernel_stack);
    model->driver_memory_has_gap = trace->lost[KL_LOSS_DRIVER_MEMORY] != 0;
    kl_driver_memory_init(&model->driver_memory);
    for (unsigned index = 0; index < KL_MAX_DEVICES; index++) {
        if (kl_device(&trace->names, index))
            device_of(model, index);
    }

    struct kl_event event;
    for (uint64_t count = 1; kl_trace_next(trace, &event); count++) {
        apply(model, &event);
        if (count % EVENTS_PER_PROGRESS == 0 && options.progress)
            options.progress(options.context, trace->progress);
    }

    end_period(model, kl_steady_finish(&model->steady, model->last_work_ns));
    FOR_EACH_DEVICE (model, device)
        kl_books_close(model, device);
    kl_driver_memory_clear(&model->driver_memory);
    return model;
}

void kl_model_free(struct kl_model *model)
{
    FOR_EACH_DEVICE (model, device) {
        kl_books_free(device);
        kl_cycles_free(&device->cycles);
        kl_issuing_free(&device->issuing);
        free(device);
    }
    kl_driver_memory_free(&model->driver_memory);
    free(model->steps_ns.item);
    free(model->kernel_stack);
    free(model);
}

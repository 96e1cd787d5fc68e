#include "decoder/model/model.h"

#include <stdlib.h>

#include "decoder/base/units.h"
#include "decoder/model/apply_calls.h"
#include "decoder/model/apply_charts.h"
#include "decoder/model/apply_marks.h"
#include "decoder/model/devices.h"

enum {
    EVENTS_PER_PROGRESS = 1 << 18,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_DEINITIALIZED = 4,
};

static inline void note_work(struct kl_model *model, const struct kl_event *event)
{
    model->last_work_ns = event->ns;
    kl_end_period(model, kl_steady_tick(&model->steady, event->ns, event->record.kind <= KL_GRAPH));
}

static void feed(struct kl_model *model, const struct kl_event *event, uint32_t stack)
{
    struct kl_device_model *device = kl_device_of(model, event->record.device);
    note_work(model, event);
    kl_last_activity_apply(model, event, stack);
    device->graph_launches += event->record.kind == KL_GRAPH;
    if (!model->options.ignores_time)
        kl_apply_call(model, device, event, stack);
    kl_churn_apply(&device->churn, event, stack);
    bool launches = event->record.kind == KL_LAUNCH || event->record.kind == KL_GRAPH;
    device->growth.activity.launches += launches;
    device->growth.activity.turns += event->record.kind == KL_SYNC;
    device->growth.activity.passes +=
        kl_passes_enter(&device->passes, event->thread, event->record.stack);
    kl_growth_tick(&device->growth, event->ns);
}

/* A profile has every kernel for the first time, however warm the job. So it takes a delay too. */
static bool shows_loading(const struct kl_model *model, const struct kl_event *first_launch)
{
    return !model->trace->profile ||
           (!model->steady.steps && first_launch->ns - model->last_work_ns > KL_MS);
}

/* Where stacks are sampled, a launch is put down to the latest stack seen for its kernel. */
static void apply_launch(struct kl_model *model, const struct kl_event *event)
{
    uint32_t kernel = (uint32_t)event->record.field[KL_LAUNCH_KERNEL];
    uint32_t *known = &model->kernel_stack[kernel < model->trace->names.capacity ? kernel : 0];
    if (!*known && event->signal == KL_HAPPENED && shows_loading(model, event)) {
        model->loaded_ns = event->ns;
        kl_end_period(model, kl_steady_unsettle(&model->steady, event->ns));
    }
    if (!*known || event->record.stack)
        *known = (event->record.stack & KL_MAX_NAME_ID) + 1;
    if (event->signal != KL_HAPPENED)
        return;
    model->counts.launches++;
    kl_device_of(model, event->record.device)->launches++;
    feed(model, event, kernel ? *known - 1 : event->record.stack);
}

static void note_failed_alloc(struct kl_model *model, const struct kl_event *event)
{
    struct kl_device_model *device = kl_device_of(model, event->record.device);
    if (!device->failed_alloc.by_driver)
        device->earlier_failed_alloc = device->failed_alloc;
    const struct kl_failed_alloc *earlier = &device->earlier_failed_alloc;
    device->failed_alloc = (struct kl_failed_alloc){
        .happened = true,
        .by_driver = event->record.kind == KL_DRIVER_ALLOC,
        .ns = event->ns,
        .bytes = event->record.field[KL_BYTES],
        .stack = event->record.stack,
        .native_stack = (uint32_t)event->record.field[KL_DRIVER_NATIVE_STACK],
        .work_done = kl_work_done(model),
        .launches_before = kl_all_launches(&model->counts),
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
    struct kl_device_model *device = kl_device_of(model, record->device);
    if (follows_allocator_loss(model->trace, event) && device->cache.valid)
        kl_memory_lose_state(device);
    kl_memory_allocator(model, device, event);
    if (event->signal == KL_RESTATED)
        return;
    if (record->op == KL_TENSOR_ALLOC || record->op == KL_REPORTED_ALLOC) {
        model->counts.tensor_allocs++;
        note_work(model, event);
    } else if (record->op == KL_ALLOCATOR_OOM || record->op == KL_REPORTED_OOM) {
        note_failed_alloc(model, event);
    }
    kl_churn_apply(&device->churn, event, record->stack);
}

static void note_first_stack(struct kl_device_model *device, const struct kl_record *record)
{
    device->first_stack = device->first_stack ? device->first_stack : record->stack;
    device->holds_context = true;
}

static void apply_driver_memory(struct kl_model *model, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    struct kl_driver_change change =
        kl_driver_memory_apply(&model->driver_memory, event, kl_work_done(model));
    struct kl_device_model *device = kl_device_of(model, change.device);
    if (change.device < KL_MAX_DEVICES && kl_space_domain(change.space) != KL_DOMAIN_HOST)
        note_first_stack(device, record);
    kl_memory_driver_call(model, device, event);
    kl_addresses_apply(&model->addresses, event);
    model->uses_legacy_ipc |= change.space == KL_SPACE_IMPORTED;
    if (event->signal == KL_RESTATED)
        return;
    bool allocates = record->kind == KL_DRIVER_ALLOC;
    bool takes_memory =
        change.space == KL_SPACE_ARRAY || (change.bytes && change.space != KL_SPACE_REGISTERED);
    model->counts.driver_allocs += allocates && takes_memory;
    model->counts.driver_frees += !allocates && takes_memory;
    /* Whoever was refused has freed something and got what it wanted. */
    if (allocates && device->failed_alloc.by_driver && change.bytes >= device->failed_alloc.bytes)
        device->failed_alloc = device->earlier_failed_alloc;
    note_work(model, event);
    kl_apply_call(model, device, event, record->stack);
    kl_churn_driver_call(&device->churn, event, change);
}

/* A profile has the calls, but no addresses or sizes. */
static void apply_profiled_memory(struct kl_model *model, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    ++*(record->kind == KL_DRIVER_ALLOC ? &model->counts.driver_allocs
                                        : &model->counts.driver_frees);
    note_work(model, event);
    kl_apply_call(model, kl_device_of(model, record->device), event, record->stack);
}

static void apply_sample(struct kl_model *model, const struct kl_event *event)
{
    struct kl_device_model *device = kl_device_of(model, event->record.device);
    uint64_t bytes = event->record.field[KL_SAMPLE_PROCESS_BYTES];
    model->counts.samples++;
    device->utilization = event->record.field[KL_SAMPLE_GPU_UTILIZATION];
    if (bytes != KL_UNKNOWN && bytes > device->peak_process_bytes)
        device->peak_process_bytes = bytes;
    kl_memory_sample(model, device, event);
    kl_timeline_sample(&device->timeline, event);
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
        kl_end_period(model, kl_steady_unsettle(&model->steady, event->ns));
        return;
    }
    if (record->kind == KL_GRAPH && record->op == KL_GRAPH_END_CAPTURE)
        kl_apply_capture(model, event);
    /* Libraries routinely let go of their contexts after the driver has shut down. */
    model->counts.failed_calls += record->result != CUDA_DEINITIALIZED;
    if (record->kind == KL_DRIVER_ALLOC && record->result == CUDA_OUT_OF_MEMORY &&
        kl_space_domain(record->op) != KL_DOMAIN_HOST) {
        kl_memory_driver_failure(model, kl_device_of(model, record->device), event);
        note_failed_alloc(model, event);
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
            kl_apply_capture(model, event);
        break;
    case KL_COPY:
        apply_work(model, event, &model->counts.copies);
        break;
    case KL_MEMSET:
        apply_work(model, event, &model->counts.memsets);
        break;
    case KL_SYNC:
        if (record->op == KL_SYNC_EVENT)
            kl_script_waited(&kl_device_of(model, record->device)->script);
        if (record->op != KL_SYNC_STREAM_WAIT)
            apply_work(model, event, &model->counts.syncs);
        break;
    case KL_DRIVER_ALLOC:
    case KL_DRIVER_FREE:
        (model->trace->profile ? apply_profiled_memory : apply_driver_memory)(model, event);
        break;
    case KL_CONTEXT:
        if (record->device < KL_MAX_DEVICES && model->device[record->device] &&
            (record->op == KL_CONTEXT_CREATE || record->op == KL_CONTEXT_RETAIN))
            note_first_stack(model->device[record->device], record);
        model->loaded_ns = event->ns;
        kl_driver_memory_apply(&model->driver_memory, event, kl_work_done(model));
        break;
    case KL_CONTROL:
        kl_apply_control(model, event);
        break;
    case KL_MARK:
        if (record->op <= KL_MARK_BACKWARD || record->op >= KL_MARK_PEERS_BEGIN)
            kl_last_activity_apply(model, event, record->stack);
        kl_apply_mark(model, event);
        break;
    case KL_IPC:
        model->uses_legacy_ipc |= record->op == KL_IPC_EXPORT_MEMORY;
        break;
    case KL_TIMING:
        kl_apply_timing(model, event);
        break;
    case KL_ACTIVITY:
        kl_apply_activity(model, event);
        break;
    case KL_ANNOTATION:
        kl_apply_annotation(model, event);
        break;
    case KL_COUNTER:
        kl_apply_counter(model, event);
        break;
    case KL_PM_SAMPLE:
        model->counts.pm_samples++;
        kl_counters_pm_sample(&kl_device_of(model, record->device)->counters, record);
        break;
    case KL_COST:
        kl_recorder_cost_apply(model, event);
        break;
    default:
        apply_sample(model, event);
    }
}

static void lose_state(struct kl_model *model)
{
    model->state_is_unknown = true;
    model->driver_memory_has_gap = true;
    KL_EACH_DEVICE (model, device)
        kl_memory_lose_state(device);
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
    model->addresses.count = 0;
    KL_EACH_DEVICE (model, device)
        kl_memory_begin_state(model, device);
}

/* The first event of the trace, or after a gap or a keyframe, dates what came before it. */
static void resume(struct kl_model *model, const struct kl_event *event)
{
    model->awaits_first_event = false;
    if (!model->counts.events)
        model->first_ns = event->ns;
    kl_end_period(model, kl_steady_unsettle(&model->steady, event->ns));
    kl_recorder_cost_resume(model, event->ns);
    /* After a loss the recorder's own keyframes are wrong too. */
    if (follows_allocator_loss(model->trace, event))
        lose_state(model);
    KL_EACH_DEVICE (model, device)
        kl_memory_resume(model, device, event->ns);
}

static inline void apply(struct kl_model *model, const struct kl_event *event)
{
    if (event->signal == KL_HAPPENED) {
        if (__builtin_expect(model->awaits_first_event, 0))
            resume(model, event);
        if (__builtin_expect(event->ns > model->mark_after_ns, 0))
            kl_mark_choice(model, model->options.when.ns);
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

static __attribute__((noinline)) void apply_watched(struct kl_model *model,
                                                    const struct kl_event *event)
{
    const struct kl_model_options *options = &model->options;
    bool is_drawn = options->drawn_blocks && event->signal == KL_HAPPENED;
    if (is_drawn && !model->awaits_first_event)
        kl_draw_before(model, event);
    apply(model, event);
    if (is_drawn)
        kl_draw_after(model, event);
    if (options->on_event && event->signal == KL_HAPPENED)
        options->on_event(options->context, model, event);
}

struct kl_model *kl_model_build(struct kl_trace *trace, struct kl_model_options options)
{
    struct kl_model *model = kl_new(1, sizeof *model);
    model->trace = trace;
    model->options = options;
    model->mark_after_ns = options.when.kind == KL_WHEN_TIME ? options.when.ns : INT64_MAX;
    model->conf = kl_default_conf();
    model->release = kl_parse_release(kl_fact(&trace->names, KL_FACT_TORCH_VERSION));
    model->follows_collector = kl_fact(&trace->names, KL_FACT_COLLECTOR) != NULL;
    model->awaits_first_event = true;
    model->kernel_stack = kl_new(trace->names.capacity + 1, sizeof *model->kernel_stack);
    model->driver_memory_has_gap = trace->lost[KL_LOSS_DRIVER_MEMORY] != 0;
    model->knows_mode = model->is_traced = trace->profile != NULL;
    kl_recorder_cost_open(model);
    kl_driver_memory_init(&model->driver_memory);
    kl_threads_init(&model->threads, &trace->names);
    for (unsigned index = 0; index < KL_MAX_DEVICES; index++) {
        if (kl_device(&trace->names, index))
            kl_device_of(model, index);
    }

    struct kl_event event;
    for (uint64_t count = 1; kl_trace_next(trace, &event); count++) {
        if (options.drawn_blocks || options.on_event)
            apply_watched(model, &event);
        else
            apply(model, &event);
        if (count % EVENTS_PER_PROGRESS == 0 && options.progress)
            options.progress(options.context, trace->progress);
    }

    kl_recorder_cost_close(model);
    kl_end_period(model, kl_steady_finish(&model->steady, model->last_work_ns));
    KL_EACH_DEVICE (model, device) {
        kl_memory_close(model, device);
        kl_timeline_finish(&device->timeline);
    }
    kl_driver_memory_clear(&model->driver_memory);
    return model;
}

void kl_model_free(struct kl_model *model)
{
    KL_EACH_DEVICE (model, device) {
        kl_memory_free(device);
        kl_churn_free(&device->churn);
        kl_timeline_free(&device->timeline);
        kl_counters_free(&device->counters);
        free(device);
    }
    kl_driver_memory_free(&model->driver_memory);
    kl_threads_free(&model->threads);
    free(model->addresses.item);
    free(model->steps_ns.item);
    free(model->kernel_stack);
    free(model);
}

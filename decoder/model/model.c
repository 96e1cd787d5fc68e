#include "decoder/model/model.h"

#include "decoder/base/units.h"
#include "decoder/model/apply_calls.h"
#include "decoder/model/apply_charts.h"
#include "decoder/model/apply_ending.h"
#include "decoder/model/apply_marks.h"
#include "decoder/model/apply_memory.h"

static void feed(struct kl_builder *builder, const struct kl_event *event, uint32_t stack)
{
    struct kl_device_builder *device = kl_device_of(builder, event->record.device);
    builder->run.last_work_ns = event->ns;
    kl_apply_last_activity(builder, event, stack);
    device->graph_launches += event->record.kind == KL_GRAPH;
    if (!builder->options.ignores_time)
        kl_apply_call(builder, device, event, stack);
    kl_churn_apply(&device->memory.churn, event, stack);
    bool launches = event->record.kind == KL_LAUNCH || event->record.kind == KL_GRAPH;
    device->memory.growth.activity.launches += launches;
    device->memory.growth.activity.turns += event->record.kind == KL_SYNC;
    device->memory.growth.activity.passes +=
        kl_passes_enter(&device->passes, event->thread, event->record.stack);
    kl_growth_tick(&device->memory.growth, event->ns);
    kl_tracker_call(&builder->run.steps, event);
}

/* In a file that starts mid-run every kernel is new, however warm the job. There a first launch
 * counts as loading only if it comes after a delay. */
static bool shows_loading(const struct kl_builder *builder, const struct kl_event *first_launch)
{
    return kl_has(builder->trace, KL_WHOLE_RUN) ||
           (!builder->run.optimizer_steps && first_launch->ns - builder->run.last_work_ns > KL_MS);
}

/* Where stacks are sampled, a launch is attributed to the latest stack seen for its kernel. */
static void apply_launch(struct kl_builder *builder, const struct kl_event *event)
{
    uint32_t kernel = (uint32_t)event->record.field[KL_LAUNCH_KERNEL];
    uint32_t *known = &builder->kernel_stack[kernel < builder->trace->names.capacity ? kernel : 0];
    if (!*known && event->signal == KL_HAPPENED && shows_loading(builder, event))
        builder->loaded_ns = event->ns;
    if (!*known || event->record.stack)
        *known = (event->record.stack & KL_MAX_NAME_ID) + 1;
    if (event->signal != KL_HAPPENED)
        return;
    builder->run.counts.launches++;
    kl_device_of(builder, event->record.device)->launches++;
    feed(builder, event, kernel ? *known - 1 : event->record.stack);
}

static void note_failed_alloc(struct kl_builder *builder, const struct kl_event *event)
{
    struct kl_device_builder *device = kl_device_of(builder, event->record.device);
    if (!device->memory.failed_alloc.by_driver)
        device->earlier_failed_alloc = device->memory.failed_alloc;
    const struct kl_failed_alloc *earlier = &device->earlier_failed_alloc;
    device->memory.failed_alloc = (struct kl_failed_alloc){
        .happened = true,
        .by_driver = event->record.kind == KL_DRIVER_ALLOC,
        .ns = event->ns,
        .bytes = event->record.field[KL_BYTES],
        .stack = event->record.stack,
        .native_stack = (uint32_t)event->record.field[KL_DRIVER_NATIVE_STACK],
        .work_done = kl_work_done(&builder->run),
        .launches_before = kl_all_launches(&builder->run.counts),
        .steps_before = builder->run.optimizer_steps,
        .allocs_before = builder->run.counts.tensor_allocs,
        .steps_with_one =
            earlier->steps_with_one +
            (!earlier->happened || earlier->steps_before != builder->run.optimizer_steps),
    };
}

static bool follows_allocator_loss(const struct kl_trace *trace, const struct kl_event *event)
{
    return trace->lost[KL_LOSS_ALLOCATOR] && event->ns >= trace->first_loss_ns[KL_LOSS_ALLOCATOR];
}

static KL_ALWAYS_INLINE void apply_allocator(struct kl_builder *builder,
                                             const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    struct kl_device_builder *device = kl_device_of(builder, record->device);
    if (follows_allocator_loss(builder->trace, event) && device->memory.cache.valid)
        kl_memory_lose_state(device);
    kl_memory_allocator(builder, device, event);
    if (event->signal == KL_RESTATED)
        return;
    if (record->op == KL_TENSOR_ALLOC || record->op == KL_REPORTED_ALLOC) {
        builder->run.counts.tensor_allocs++;
        builder->run.last_work_ns = event->ns;
    } else if (record->op == KL_ALLOCATOR_OOM || record->op == KL_REPORTED_OOM) {
        note_failed_alloc(builder, event);
    } else if (record->op >= KL_SEGMENT_ALLOC && record->op <= KL_SEGMENT_UNMAP &&
               !kl_has(builder->trace, KL_DRIVER_CALLS)) {
        kl_churn_segment(&device->memory.churn, event);
    }
    kl_churn_allocator(&device->memory.churn, record);
}

static void note_first_stack(struct kl_device_builder *device, const struct kl_record *record)
{
    device->memory.first_stack =
        device->memory.first_stack ? device->memory.first_stack : record->stack;
    device->memory.holds_context = true;
}

static void apply_driver_memory(struct kl_builder *builder, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    struct kl_driver_change change =
        kl_driver_memory_apply(&builder->memory.driver_memory, event, kl_work_done(&builder->run));
    struct kl_device_builder *device = kl_device_of(builder, change.device);
    if (change.device < KL_MAX_DEVICES && kl_space_domain(change.space) != KL_DOMAIN_HOST)
        note_first_stack(device, record);
    kl_memory_driver_call(device, event);
    if (record->op == KL_SPACE_MAPPING)
        kl_memory_mapping(builder, record);
    kl_addresses_apply(&builder->addresses, event);
    builder->memory.uses_legacy_ipc |= change.space == KL_SPACE_IMPORTED;
    if (event->signal == KL_RESTATED)
        return;
    bool allocates = record->kind == KL_DRIVER_ALLOC;
    bool takes_memory =
        change.space == KL_SPACE_ARRAY || (change.bytes && change.space != KL_SPACE_REGISTERED);
    builder->run.counts.driver_allocs += allocates && takes_memory;
    builder->run.counts.driver_frees += !allocates && takes_memory;
    /* The caller whose allocation failed has freed something, and its retry has succeeded. */
    if (allocates && device->memory.failed_alloc.by_driver &&
        change.bytes >= device->memory.failed_alloc.bytes)
        device->memory.failed_alloc = device->earlier_failed_alloc;
    builder->run.last_work_ns = event->ns;
    kl_apply_call(builder, device, event, record->stack);
    kl_churn_driver_call(&device->memory.churn, event, change);
}

static void apply_unsized_memory_call(struct kl_builder *builder, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    ++*(record->kind == KL_DRIVER_ALLOC ? &builder->run.counts.driver_allocs
                                        : &builder->run.counts.driver_frees);
    builder->run.last_work_ns = event->ns;
    kl_apply_call(builder, kl_device_of(builder, record->device), event, record->stack);
}

static void apply_sample(struct kl_builder *builder, const struct kl_event *event)
{
    struct kl_device_builder *device = kl_device_of(builder, event->record.device);
    uint64_t bytes = event->record.field[KL_SAMPLE_PROCESS_BYTES];
    builder->run.counts.samples++;
    device->utilization = event->record.field[KL_SAMPLE_GPU_UTILIZATION];
    if (bytes != KL_UNKNOWN && bytes > device->memory.peak_process_bytes)
        device->memory.peak_process_bytes = bytes;
    kl_memory_sample(builder, device, event);
    kl_feed_event(builder->feed, device->timeline, event);
}

static void apply_not_run(struct kl_builder *builder, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    if (record->flags & KL_UNFINISHED) {
        if (builder->run.unfinished_count < KL_MAX_UNFINISHED)
            builder->run.unfinished[builder->run.unfinished_count++] = *event;
        return;
    }
    if (record->kind == KL_NCCL_CALL)
        return;
    if (record->result == 0) {
        builder->run.counts.captured_launches += record->kind == KL_LAUNCH;
        kl_apply_captured_work(builder, event);
        return;
    }
    if (record->kind == KL_GRAPH && record->op == KL_GRAPH_END_CAPTURE)
        kl_apply_capture(builder, event);
    /* Libraries routinely release their contexts after the driver has shut down. */
    builder->run.counts.failed_calls += record->result != KL_ERROR_DEINITIALIZED;
    if (record->kind == KL_DRIVER_ALLOC && record->result == KL_ERROR_OUT_OF_MEMORY &&
        kl_space_domain(record->op) != KL_DOMAIN_HOST) {
        kl_memory_driver_failure(kl_device_of(builder, record->device), event);
        note_failed_alloc(builder, event);
    }
}

static void apply_work(struct kl_builder *builder, const struct kl_event *event, uint64_t *count)
{
    ++*count;
    feed(builder, event, event->record.stack);
}

/* Launches that were only counted, to stay within the budget, have no device. So they are added to
 * each GPU that has had launches. */
static void apply_cost(struct kl_builder *builder, const struct kl_event *event)
{
    const struct kl_counts *counts = &builder->run.counts;
    uint64_t before = counts->shed_launches;
    kl_recorder_cost_apply(&builder->run, event);
    KL_EACH_DEVICE (builder, device) {
        if (device->launches)
            device->memory.growth.activity.launches += counts->shed_launches - before;
    }
}

static __attribute__((noinline)) void apply_rarer_record(struct kl_builder *builder,
                                                         const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    switch (record->kind) {
    case KL_GRAPH:
        if (record->op == KL_GRAPH_LAUNCH)
            apply_work(builder, event, &builder->run.counts.graph_launches);
        else
            kl_apply_capture(builder, event);
        break;
    case KL_COPY:
        apply_work(builder, event, &builder->run.counts.copies);
        break;
    case KL_MEMSET:
        apply_work(builder, event, &builder->run.counts.memsets);
        break;
    case KL_SYNC:
        if (record->op == KL_SYNC_EVENT)
            kl_script_waited(&kl_device_of(builder, record->device)->memory.script);
        if (record->op != KL_SYNC_STREAM_WAIT)
            apply_work(builder, event, &builder->run.counts.syncs);
        break;
    case KL_DRIVER_ALLOC:
    case KL_DRIVER_FREE:
        if (kl_has(builder->trace, KL_DRIVER_MEMORY))
            apply_driver_memory(builder, event);
        else
            apply_unsized_memory_call(builder, event);
        break;
    case KL_CONTEXT:
        if (record->device < KL_MAX_DEVICES && builder->device[record->device] &&
            (record->op == KL_CONTEXT_CREATE || record->op == KL_CONTEXT_RETAIN))
            note_first_stack(builder->device[record->device], record);
        builder->loaded_ns = event->ns;
        kl_driver_memory_apply(&builder->memory.driver_memory, event, kl_work_done(&builder->run));
        break;
    case KL_CONTROL:
        kl_apply_control(builder, event);
        break;
    case KL_MARK:
        if (record->op <= KL_MARK_BACKWARD || record->op >= KL_MARK_PEERS_BEGIN)
            kl_apply_last_activity(builder, event, record->stack);
        kl_apply_mark(builder, event);
        break;
    case KL_IPC:
        builder->memory.uses_legacy_ipc |= record->op == KL_IPC_EXPORT_MEMORY;
        break;
    case KL_TIMING:
        kl_apply_timing(builder, event);
        break;
    case KL_ACTIVITY:
        kl_apply_activity(builder, event);
        break;
    case KL_ANNOTATION:
        kl_apply_annotation(builder, event);
        kl_apply_step_range(builder, event);
        break;
    case KL_COUNTER:
        kl_apply_counter(builder, event);
        break;
    case KL_PM_SAMPLE:
        builder->run.counts.pm_samples++;
        kl_counters_pm_sample(&kl_device_of(builder, record->device)->counters, record);
        break;
    case KL_COST:
        apply_cost(builder, event);
        break;
    case KL_LABEL:
        kl_roles_label(&kl_device_of(builder, record->device)->memory.roles, record);
        break;
    case KL_OPERATOR:
        if (record->field[KL_VALUE] < builder->trace->names.capacity)
            builder->run.operator_calls[record->field[KL_VALUE]]++;
        break;
    case KL_SAMPLE:
        apply_sample(builder, event);
        break;
    default:
        break;
    }
}

static void lose_state(struct kl_builder *builder)
{
    builder->memory.state_is_unknown = true;
    builder->memory.driver_memory_has_gap = true;
    KL_EACH_DEVICE (builder, device)
        kl_memory_lose_state(device);
}

static void apply_signal(struct kl_builder *builder, enum kl_signal signal)
{
    builder->awaits_first_event = true;
    if (signal == KL_GAP || signal == KL_STATE_ENDS_PARTIAL)
        lose_state(builder);
    if (signal != KL_STATE_BEGINS)
        return;
    builder->memory.state_is_unknown = false;
    builder->memory.conf = kl_default_conf();
    kl_driver_memory_clear(&builder->memory.driver_memory);
    builder->addresses.count = 0;
    KL_EACH_DEVICE (builder, device)
        kl_memory_begin_state(builder, device);
}

/* The first event of the trace, or after a gap or a keyframe, gives the time of the state before
 * it. */
static void resume(struct kl_builder *builder, const struct kl_event *event)
{
    builder->awaits_first_event = false;
    if (!builder->run.counts.events)
        builder->run.first_ns = event->ns;
    kl_tracker_spoil(&builder->run.steps, event->ns);
    bool is_the_start = !builder->run.counts.events && !kl_starts_mid_run(builder->trace) &&
                        !builder->memory.state_is_unknown;
    kl_recorder_cost_resume(&builder->run, event->ns, is_the_start);
    /* After a loss the recorder's own keyframes are wrong too. */
    if (follows_allocator_loss(builder->trace, event))
        lose_state(builder);
    KL_EACH_DEVICE (builder, device)
        kl_memory_resume(builder, device, event->ns);
}

/* Three events in four are these, and they say nothing of how a job ends. */
static inline bool is_tensor_event(const struct kl_record *record)
{
    return record->kind == KL_ALLOCATOR && record->op <= KL_TENSOR_FREE_COMPLETED;
}

static KL_ALWAYS_INLINE void apply(struct kl_builder *builder, const struct kl_event *event)
{
    if (event->signal == KL_HAPPENED) {
        kl_tracker_advance(&builder->run.steps, event);
        if (__builtin_expect(builder->awaits_first_event, 0))
            resume(builder, event);
        if (__builtin_expect(event->ns > builder->mark_after_ns, 0))
            kl_mark_choice(builder, builder->options.when.ns);
        /* In a file with no calls, the reader has inferred all but the allocator's events. */
        builder->run.counts.events +=
            kl_has(builder->trace, KL_DRIVER_CALLS) || event->record.kind == KL_ALLOCATOR;
        if (event->ns > builder->run.last_ns)
            builder->run.last_ns = event->ns;
        if (!is_tensor_event(&event->record))
            kl_apply_ending(builder, event);
    } else if (event->signal == KL_RECALLED) {
        kl_apply_ending(builder, event);
        return;
    } else if (event->signal != KL_RESTATED) {
        apply_signal(builder, event->signal);
        return;
    } else if (event->record.kind == KL_INCIDENT) {
        kl_apply_incident(builder, event);
        return;
    }
    if (!kl_record_ran(&event->record))
        apply_not_run(builder, event);
    else if (event->record.kind == KL_ALLOCATOR)
        apply_allocator(builder, event);
    else if (event->record.kind == KL_LAUNCH)
        apply_launch(builder, event);
    else
        apply_rarer_record(builder, event);
}

static __attribute__((noinline)) void apply_watched(struct kl_builder *builder,
                                                    const struct kl_event *event)
{
    const struct kl_model_options *options = &builder->options;
    bool is_drawn = options->drawn_blocks && event->signal == KL_HAPPENED;
    if (is_drawn && !builder->awaits_first_event)
        kl_charts_before_event(builder, event);
    apply(builder, event);
    if (is_drawn)
        kl_charts_after_event(builder, event);
    if (options->on_event && event->signal == KL_HAPPENED)
        options->on_event(options->context, &builder->model, event);
}

struct kl_model *kl_model_build(struct kl_trace *trace, struct kl_model_options options)
{
    struct kl_builder *builder = kl_builder_new(trace, options);
    struct kl_pass *pass = kl_builder_pass(builder);
    for (struct kl_event_batch batch; kl_pass_next(pass, &batch);) {
        for (struct kl_event *event = batch.first; event < batch.end;
             event = kl_event_after(event)) {
            if (options.drawn_blocks || options.on_event)
                apply_watched(builder, event);
            else
                apply(builder, event);
        }
    }

    kl_tracker_finish(&builder->run.steps);
    kl_recorder_cost_close(&builder->run);
    KL_EACH_DEVICE (builder, device)
        kl_memory_close(builder, device);
    kl_builder_finish_timelines(builder);
    const struct kl_device_model *busiest = kl_busiest_device(&builder->model);
    /* With no launch timed, how far the GPU lags is only a guess. */
    bool knows_lag = busiest && (builder->run.counts.timings || builder->run.counts.activities);
    kl_phases_build(&builder->run.phases, &builder->run.steps, trace,
                    knows_lag ? &busiest->time->late_edges : &(kl_late_edges){0});
    kl_driver_memory_clear(&builder->memory.driver_memory);
    return &builder->model;
}

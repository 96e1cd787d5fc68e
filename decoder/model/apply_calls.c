#include "decoder/model/apply_calls.h"

#include "decoder/model/run/call_position.h"

/* A thread that prefetches waits for the DataLoader too, but does not keep the GPU waiting. */
static void pass_input(struct kl_builder *builder, struct kl_host_thread *thread, int64_t ns)
{
    if (ns <= thread->input_since_ns || (!thread->launches && builder->run.threads.any_launches))
        return;
    KL_EACH_DEVICE (builder, device) {
        if (device->launches || !kl_has(builder->trace, KL_WHOLE_RUN))
            kl_feed_input(builder->feed, device->timeline,
                          (struct kl_input_wait){thread->input_since_ns, ns, thread->input_stack,
                                                 KL_FROM_LOADER});
    }
}

/* XLA copies a result to the CPU on a thread of its own, while the job's thread waits for it. */
static bool is_awaited_elsewhere(const struct kl_builder *builder, const struct kl_record *record)
{
    return kl_copies_to_host(record) && builder->reads_on_own_thread;
}

void kl_apply_call(struct kl_builder *builder, struct kl_device_builder *device,
                   const struct kl_event *event, uint32_t stack)
{
    const struct kl_record *record = &event->record;
    struct kl_host_thread *thread = kl_thread_of(&builder->run.threads, event->thread);
    if (record->kind <= KL_GRAPH)
        thread->launches = builder->run.threads.any_launches = true;
    if (thread->input_depth) {
        pass_input(builder, thread, event->ns - event->duration_ns);
        thread->input_since_ns = event->ns;
    }
    /* After a wrap the mark that began timeline mode may be gone. */
    if (record->kind == KL_LAUNCH && record->sequence && !builder->knows_mode)
        kl_switch_timeline(builder, event->ns, true);
    stack = kl_stack_by_position(&builder->run.threads, thread, record, stack);
    struct kl_call_context context = {stack, kl_path_of(&builder->run.threads, thread, stack),
                                      !thread->launches && builder->run.threads.any_launches, 0};
    if (!context.is_background) {
        builder->driven_ns = event->ns;
        builder->driving_stack = stack ? stack : builder->driving_stack;
    } else if (is_awaited_elsewhere(builder, record)) {
        context.stack = builder->driving_stack;
        context.awaited_since_ns = builder->driven_ns;
        builder->driven_ns = event->ns;
    }
    /* Without the driver's allocations to go by, a copy is taken as the reader gives it. */
    if (record->kind != KL_COPY || !kl_has(builder->trace, KL_DRIVER_MEMORY)) {
        kl_feed_call(builder->feed, device->timeline, event, context);
        return;
    }
    struct kl_event copy = *event;
    kl_addresses_classify(&builder->addresses, &copy.record);
    kl_feed_call(builder->feed, device->timeline, &copy, context);
}

void kl_apply_captured_work(struct kl_builder *builder, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    if (builder->options.ignores_time || !kl_kind_is_work(record->kind) || record->kind == KL_GRAPH)
        return;
    struct kl_event work = *event;
    if (record->kind == KL_COPY)
        kl_addresses_classify(&builder->addresses, &work.record);
    kl_feed_event(builder->feed, kl_device_of(builder, record->device)->timeline, &work);
}

void kl_apply_last_activity(struct kl_builder *builder, const struct kl_event *event,
                            uint32_t stack)
{
    struct kl_peer_wait wait = kl_last_activity_apply(&builder->run, event, stack);
    if (!wait.end_ns || builder->options.ignores_time)
        return;
    KL_EACH_DEVICE (builder, device) {
        if (device->launches)
            kl_feed_input(
                builder->feed, device->timeline,
                (struct kl_input_wait){wait.begin_ns, wait.end_ns, wait.stack, KL_FROM_PEERS});
    }
}

void kl_apply_annotation(struct kl_builder *builder, const struct kl_event *event)
{
    struct kl_host_thread *thread = kl_thread_of(&builder->run.threads, event->thread);
    uint64_t depth = event->record.field[KL_ANNOTATION_DEPTH];
    if (thread->input_depth > depth)
        pass_input(builder, thread, event->ns);
    if (event->record.op == KL_ANNOTATION_END && depth < thread->depth)
        kl_tracker_range_end(&builder->run.steps, event->ns, thread->name[depth]);
    kl_threads_annotate(&builder->run.threads, event);
}

void kl_apply_timing(struct kl_builder *builder, const struct kl_event *event)
{
    struct kl_event timed_call = *event;
    struct kl_record *call = &timed_call.record;
    if (call->op > KL_WORK_MEMSET)
        return;
    call->kind = KL_LAUNCH + call->op;
    call->op = KL_COPY_UNIFIED;
    if (call->kind == KL_COPY)
        kl_addresses_classify(&builder->addresses, call);
    builder->run.counts.timings += event->signal == KL_HAPPENED;
    kl_feed_timing(builder->feed, kl_device_of(builder, call->device)->timeline, &timed_call);
}

void kl_apply_activity(struct kl_builder *builder, const struct kl_event *event)
{
    builder->run.counts.activities++;
    if (!builder->options.ignores_time)
        kl_feed_event(builder->feed, kl_device_of(builder, event->record.device)->timeline, event);
}

/* CUPTI records no GPU intervals while counters are read, so the counters' own times stand in. */
void kl_apply_counter(struct kl_builder *builder, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    struct kl_device_builder *device = kl_device_of(builder, record->device);
    struct kl_call_key name = {.shared_units =
                                   kl_shared_units(record->field[KL_LAUNCH_KERNEL] >> 32),
                               .stack = record->stack,
                               .what = (uint32_t)record->field[KL_LAUNCH_KERNEL],
                               .size = record->field[KL_LAUNCH_GRID],
                               .block = record->field[KL_LAUNCH_BLOCK]};
    kl_counters_apply(&device->counters, event, &device->memory.cache, &builder->addresses);
    const struct kl_counted_launch *launch =
        kl_table_find(&device->counters.launches, record->sequence);
    if (record->op == KL_COUNTER_NS && launch && launch->value[KL_COUNTER_NS] > 0)
        kl_feed_counted(builder->feed, device->timeline, &name, launch->value[KL_COUNTER_NS]);
}

/* CUPTI stalls the job as it starts, and records only part of the period in which it stops. */
void kl_switch_timeline(struct kl_builder *builder, int64_t ns, bool is_on)
{
    builder->knows_mode = true;
    if (builder->run.is_traced == is_on)
        return;
    kl_tracker_spoil(&builder->run.steps, ns);
    builder->run.is_traced = is_on;
    KL_EACH_DEVICE (builder, device)
        kl_feed_tracing(builder->feed, device->timeline, is_on);
}

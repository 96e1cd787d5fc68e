#include "decoder/model/apply_calls.h"

#include "decoder/model/devices.h"
#include "decoder/model/run/call_position.h"

/* A thread that prefetches waits for the loader too, but holds up no GPU. */
static void pass_input(struct kl_model *model, struct kl_host_thread *thread, int64_t ns)
{
    if (ns <= thread->input_since_ns || (!thread->launches && model->threads.any_launches))
        return;
    KL_EACH_DEVICE (model, device) {
        if (device->launches || model->trace->profile)
            kl_timeline_input(&device->timeline, thread->input_since_ns, ns, thread->input_stack,
                              KL_FROM_LOADER);
    }
}

void kl_apply_call(struct kl_model *model, struct kl_device_model *device,
                   const struct kl_event *event, uint32_t stack)
{
    const struct kl_record *record = &event->record;
    struct kl_host_thread *thread = kl_thread_of(&model->threads, event->thread);
    if (record->kind <= KL_GRAPH)
        thread->launches = model->threads.any_launches = true;
    if (thread->input_depth) {
        pass_input(model, thread, event->ns - event->duration_ns);
        thread->input_since_ns = event->ns;
    }
    /* After a wrap the mark that began timeline mode may be gone. */
    if (record->kind == KL_LAUNCH && record->sequence && !model->knows_mode)
        kl_switch_timeline(model, event->ns, true);
    stack = kl_stack_by_position(&model->threads, thread, record, stack);
    struct kl_call_context context = {stack, kl_path_of(&model->threads, thread, stack),
                                      !thread->launches && model->threads.any_launches};
    if (record->kind != KL_COPY || model->trace->profile) {
        kl_timeline_call(&device->timeline, event, context);
        return;
    }
    struct kl_event copy = *event;
    kl_addresses_classify(&model->addresses, &copy.record);
    kl_timeline_call(&device->timeline, &copy, context);
}

void kl_apply_annotation(struct kl_model *model, const struct kl_event *event)
{
    struct kl_host_thread *thread = kl_thread_of(&model->threads, event->thread);
    if (thread->input_depth > event->record.field[KL_ANNOTATION_DEPTH])
        pass_input(model, thread, event->ns);
    kl_threads_annotate(&model->threads, event);
}

void kl_apply_timing(struct kl_model *model, const struct kl_event *event)
{
    struct kl_record call = event->record;
    if (call.op > KL_WORK_MEMSET)
        return;
    call.kind = KL_LAUNCH + call.op;
    call.op = KL_COPY_UNIFIED;
    if (call.kind == KL_COPY)
        kl_addresses_classify(&model->addresses, &call);
    model->counts.timings += event->signal == KL_HAPPENED;
    kl_timeline_timing(&kl_device_of(model, call.device)->timeline, event, &call);
}

void kl_apply_activity(struct kl_model *model, const struct kl_event *event)
{
    model->counts.activities++;
    if (!model->options.ignores_time)
        kl_timeline_activity(&kl_device_of(model, event->record.device)->timeline, event);
}

/* The timeline has no runs while counters are read, and their own times stand in. */
void kl_apply_counter(struct kl_model *model, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    struct kl_device_model *device = kl_device_of(model, record->device);
    struct kl_call_key name = {.shared_units =
                                   kl_shared_units(record->field[KL_LAUNCH_KERNEL] >> 32),
                               .stack = record->stack,
                               .what = (uint32_t)record->field[KL_LAUNCH_KERNEL],
                               .size = record->field[KL_LAUNCH_GRID],
                               .block = record->field[KL_LAUNCH_BLOCK]};
    kl_counters_apply(&device->counters, event, &device->cache, &model->addresses);
    const struct kl_counted_launch *launch =
        kl_table_find(&device->counters.launches, record->sequence);
    if (record->op != KL_COUNTER_NS || !launch || !(launch->value[KL_COUNTER_NS] > 0))
        return;
    kl_durations_learn(&device->timeline.durations, &name, launch->value[KL_COUNTER_NS]);
    /* While shapes are still told apart. */
    kl_call_group_of(&device->timeline.groups, &model->trace->names, name);
}

/* CUPTI stalls the job as it starts, and has only part of the period in which it stops. */
void kl_switch_timeline(struct kl_model *model, int64_t ns, bool is_on)
{
    model->knows_mode = true;
    if (model->is_traced == is_on)
        return;
    kl_end_period(model, kl_steady_unsettle(&model->steady, ns));
    model->is_traced = is_on;
    KL_EACH_DEVICE (model, device)
        device->timeline.is_traced = is_on;
}

#include "decoder/model/apply_marks.h"

#include "decoder/model/apply_calls.h"

static void apply_settings(struct kl_builder *builder, const struct kl_record *record)
{
    struct kl_arena arena = {0};
    const char *text = kl_string(&builder->trace->names, record->field[KL_VALUE]);
    builder->memory.settings[record->op == KL_SETTINGS_CHANGED] = (uint32_t)record->field[KL_VALUE];
    kl_conf_apply(&builder->memory.conf, text ? text : "", builder->memory.release, true, &arena);
    kl_arena_free(&arena);
}

/* A control record that names no device applies to all. */
void kl_apply_control(struct kl_builder *builder, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    const struct kl_device_builder *named =
        record->device < KL_MAX_DEVICES ? kl_device_of(builder, record->device) : NULL;
    if (record->op == KL_SETTINGS_INITIAL || record->op == KL_SETTINGS_CHANGED)
        apply_settings(builder, record);
    if (record->op == KL_MEMORY_FRACTION)
        memcpy(&kl_device_of(builder, record->device)->memory.memory_fraction,
               &record->field[KL_VALUE], sizeof(double));
    builder->run.counts.empty_cache_calls += record->op == KL_EMPTY_CACHE;
    KL_EACH_DEVICE (builder, device) {
        if (named && device != named)
            continue;
        kl_script_control(&device->memory.script, record);
        if (record->op == KL_EMPTY_CACHE) {
            device->memory.cache.in_empty_cache = true;
            kl_churn_apply(&device->memory.churn, event, record->stack);
        }
    }
}

void kl_mark_choice(struct kl_builder *builder, int64_t ns)
{
    builder->mark_after_ns = INT64_MAX;
    KL_EACH_DEVICE (builder, device)
        kl_cache_mark(&device->memory.cache, KL_AT_CHOICE, &(struct kl_event){.ns = ns});
}

static bool is_exit(const struct kl_builder *builder, const struct kl_record *mark)
{
    const char *why = kl_string(&builder->trace->names, mark->field[KL_VALUE]);
    return why && strcmp(why, "exit") == 0;
}

static void apply_hold(struct kl_builder *builder, const struct kl_event *event)
{
    unsigned op = event->record.op;
    builder->run.held_ns += (double)event->duration_ns;
    kl_tracker_spoil(&builder->run.steps, event->ns);
    if (op == KL_MARK_HOLD)
        return;
    builder->run.steps.is_held = op == KL_MARK_ROUND_BEGIN;
    kl_switch_timeline(builder, event->ns, op == KL_MARK_ROUND_END);
}

void kl_apply_mark(struct kl_builder *builder, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    bool opens_step = record->flags & KL_OPENS_STEP;
    /* The end of timeline mode at exit does not invalidate the job's last period. */
    if (record->op == KL_MARK_TIMELINE_BEGIN ||
        (record->op == KL_MARK_TIMELINE_END && !is_exit(builder, record)))
        kl_switch_timeline(builder, event->ns, record->op == KL_MARK_TIMELINE_BEGIN);
    if (record->op >= KL_MARK_HOLD && record->op <= KL_MARK_ROUND_END)
        apply_hold(builder, event);
    if (record->op == KL_MARK_BACKWARD)
        builder->run.threads.backward_caller = event->thread;
    builder->run.backward_passes += record->op == KL_MARK_BACKWARD;
    builder->run.round +=
        record->op == KL_MARK_BACKWARD || (opens_step && !builder->run.backward_passes);
    KL_EACH_DEVICE (builder, device) {
        device->memory.growth.activity.turns += record->op == KL_MARK_BACKWARD;
        device->memory.growth.activity.passes += record->op == KL_MARK_BACKWARD;
        if (record->op <= KL_MARK_BACKWARD)
            kl_roles_note_mark(&device->memory.roles, record);
        if (opens_step) {
            kl_growth_step(&device->memory.growth, event->ns);
            kl_script_step(&device->memory.script, &device->memory.cache);
        }
    }
    if (record->op == KL_MARK_OPTIMIZER && !builder->step_range.thread)
        builder->step_range = (struct kl_step_range){event->thread, .is_awaited = true};
    if (!opens_step)
        return;
    builder->run.optimizer_steps++;
    builder->run.last_step =
        record->field[KL_MARK_STEP] ? record->field[KL_MARK_STEP] : builder->run.optimizer_steps;
    kl_tracker_optimizer(&builder->run.steps, event->ns, builder->run.last_step);
    if (builder->options.keeps_event_logs)
        *KL_PUSH(&builder->run.steps_ns) = event->ns;
    if (builder->run.optimizer_steps == 2)
        builder->run.second_step_ns = event->ns;
    builder->run.first_step =
        builder->run.first_step ? builder->run.first_step : builder->run.last_step;
    if (builder->options.when.kind == KL_WHEN_STEP &&
        builder->options.when.step == builder->run.last_step)
        kl_mark_choice(builder, event->ns);
}

/* An optimizer's range opens right after its mark. */
void kl_apply_step_range(struct kl_builder *builder, const struct kl_event *event)
{
    struct kl_step_range *range = &builder->step_range;
    uint64_t depth = event->record.field[KL_ANNOTATION_DEPTH];
    if (!range->thread || range->thread != event->thread)
        return;
    if (range->is_awaited) {
        *range = (struct kl_step_range){event->thread, .depth = depth};
    } else if (event->record.op == KL_ANNOTATION_END && depth <= range->depth) {
        range->thread = 0;
        KL_EACH_DEVICE (builder, device)
            kl_roles_end_step(&device->memory.roles);
    }
}

/* A capture that fails has ended all the same. */
void kl_apply_capture(struct kl_builder *builder, const struct kl_event *event)
{
    bool begins = event->record.op == KL_GRAPH_BEGIN_CAPTURE;
    if (event->record.op == KL_GRAPH_INSTANTIATE)
        builder->loaded_ns = event->ns;
    kl_feed_event(builder->feed, kl_device_of(builder, event->record.device)->timeline, event);
    if (!begins && event->record.op != KL_GRAPH_END_CAPTURE)
        return;
    builder->captures += begins;
    builder->open_captures =
        begins ? builder->open_captures + 1 : builder->open_captures - (builder->open_captures > 0);
    KL_EACH_DEVICE (builder, device)
        kl_script_note(&device->memory.script, KL_SCRIPT_CAPTURES, builder->open_captures);
}

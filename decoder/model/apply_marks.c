#include "decoder/model/apply_marks.h"

#include "decoder/model/apply_calls.h"
#include "decoder/model/devices.h"

static void apply_settings(struct kl_model *model, const struct kl_record *record)
{
    struct kl_arena arena = {0};
    const char *text = kl_string(&model->trace->names, record->field[KL_VALUE]);
    model->settings[record->op == KL_SETTINGS_CHANGED] = (uint32_t)record->field[KL_VALUE];
    kl_conf_apply(&model->conf, text ? text : "", model->release, true, &arena);
    kl_arena_free(&arena);
}

/* One that names no device is for all. */
void kl_apply_control(struct kl_model *model, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    const struct kl_device_model *named =
        record->device < KL_MAX_DEVICES ? kl_device_of(model, record->device) : NULL;
    if (record->op == KL_SETTINGS_INITIAL || record->op == KL_SETTINGS_CHANGED)
        apply_settings(model, record);
    if (record->op == KL_MEMORY_FRACTION)
        memcpy(&kl_device_of(model, record->device)->memory_fraction, &record->field[KL_VALUE],
               sizeof(double));
    model->counts.empty_cache_calls += record->op == KL_EMPTY_CACHE;
    KL_EACH_DEVICE (model, device) {
        if (named && device != named)
            continue;
        kl_script_control(&device->script, record);
        if (record->op == KL_EMPTY_CACHE) {
            device->cache.in_empty_cache = true;
            kl_churn_apply(&device->churn, event, record->stack);
        }
    }
}

void kl_mark_choice(struct kl_model *model, int64_t ns)
{
    model->mark_after_ns = INT64_MAX;
    KL_EACH_DEVICE (model, device)
        kl_cache_mark(&device->cache, KL_AT_CHOICE, &(struct kl_event){.ns = ns});
}

static bool is_exit(const struct kl_model *model, const struct kl_record *mark)
{
    const char *why = kl_string(&model->trace->names, mark->field[KL_VALUE]);
    return why && strcmp(why, "exit") == 0;
}

static void apply_hold(struct kl_model *model, const struct kl_event *event)
{
    unsigned op = event->record.op;
    model->held_ns += (double)event->duration_ns;
    kl_end_period(model, kl_steady_unsettle(&model->steady, event->ns));
    if (op == KL_MARK_HOLD)
        return;
    model->steady.is_held = op == KL_MARK_ROUND_BEGIN;
    kl_switch_timeline(model, event->ns, op == KL_MARK_ROUND_END);
}

void kl_apply_mark(struct kl_model *model, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    bool opens_step = record->flags & KL_OPENS_STEP;
    /* At exit the job's last period is as good as any. */
    if (record->op == KL_MARK_TIMELINE_BEGIN ||
        (record->op == KL_MARK_TIMELINE_END && !is_exit(model, record)))
        kl_switch_timeline(model, event->ns, record->op == KL_MARK_TIMELINE_BEGIN);
    if (record->op >= KL_MARK_HOLD && record->op <= KL_MARK_ROUND_END)
        apply_hold(model, event);
    if (record->op == KL_MARK_BACKWARD)
        model->threads.backward_caller = event->thread;
    model->backward_passes += record->op == KL_MARK_BACKWARD;
    model->round += record->op == KL_MARK_BACKWARD || (opens_step && !model->backward_passes);
    KL_EACH_DEVICE (model, device) {
        device->growth.activity.turns += record->op == KL_MARK_BACKWARD;
        device->growth.activity.passes += record->op == KL_MARK_BACKWARD;
        if (opens_step)
            kl_growth_step(&device->growth, event->ns);
    }
    if (!opens_step)
        return;
    enum kl_period_end end = kl_steady_step(&model->steady, event->ns);
    model->last_step =
        record->field[KL_MARK_STEP] ? record->field[KL_MARK_STEP] : model->steady.steps;
    kl_end_step(model, end, model->last_step);
    if (model->options.keeps_event_logs)
        *KL_PUSH(&model->steps_ns) = event->ns;
    if (model->steady.steps == 2)
        model->second_step_ns = event->ns;
    model->first_step = model->first_step ? model->first_step : model->last_step;
    if (model->options.when.kind == KL_WHEN_STEP && model->options.when.step == model->last_step)
        kl_mark_choice(model, event->ns);
}

/* A capture that fails has ended all the same. */
void kl_apply_capture(struct kl_model *model, const struct kl_event *event)
{
    bool begins = event->record.op == KL_GRAPH_BEGIN_CAPTURE;
    if (event->record.op == KL_GRAPH_INSTANTIATE) {
        model->loaded_ns = event->ns;
        kl_timeline_instantiate(&kl_device_of(model, event->record.device)->timeline,
                                event->record.field[KL_GRAPH_EXECUTABLE]);
    }
    if (!begins && event->record.op != KL_GRAPH_END_CAPTURE)
        return;
    model->captures += begins;
    model->open_captures =
        begins ? model->open_captures + 1 : model->open_captures - (model->open_captures > 0);
    KL_EACH_DEVICE (model, device)
        kl_script_note(&device->script, KL_SCRIPT_CAPTURES, model->open_captures);
}

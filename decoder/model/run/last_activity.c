#include "decoder/model/run/last_activity.h"

#include "decoder/base/units.h"
#include "decoder/model/devices.h"

/* With NCCL such a wait returns at once, or only issues copies. */
#define LEAST_WAIT_NS (200 * KL_US)

static void pass_wait(struct kl_model *model, int64_t until_ns)
{
    const struct kl_last_activity *last_activity = &model->last_activity;
    KL_EACH_DEVICE (model, device) {
        if (device->launches && !model->options.ignores_time &&
            until_ns - last_activity->peers_since_ns >= LEAST_WAIT_NS)
            kl_timeline_input(&device->timeline, last_activity->peers_since_ns, until_ns,
                              last_activity->peers_stack, KL_FROM_PEERS);
    }
}

/* Some other thread may wait for a message all the time, and hold nothing up. */
static bool drives_gpu(struct kl_model *model, uint32_t thread)
{
    return thread == model->trace->identity.pid || thread == model->threads.backward_caller ||
           kl_thread_of(&model->threads, thread)->launches;
}

static void apply_mark(struct kl_model *model, const struct kl_event *event)
{
    struct kl_last_activity *last_activity = &model->last_activity;
    const struct kl_record *record = &event->record;
    bool is_waiter = last_activity->awaits_peers && event->thread == last_activity->peers_thread;
    if (record->op == KL_MARK_PEERS_END && is_waiter)
        pass_wait(model, event->ns);
    if (record->op == KL_MARK_BACKWARD)
        last_activity->backward_stack = record->stack;
    if (record->op <= KL_MARK_BACKWARD || (record->op == KL_MARK_PEERS_END && is_waiter))
        last_activity->awaits_peers = false;
    if (record->op != KL_MARK_PEERS_BEGIN || !drives_gpu(model, event->thread))
        return;
    last_activity->awaits_peers = last_activity->has_peers = true;
    last_activity->peers_thread = event->thread;
    last_activity->peers_stack = record->stack ? record->stack : last_activity->backward_stack;
    last_activity->peers_since_ns = event->ns;
}

/* Calls from within the wait have its stack, or none. Any other means that it was left by an
 * exception, and that the job has gone on. */
static void apply_call_while_waiting(struct kl_model *model, const struct kl_event *event)
{
    struct kl_last_activity *last_activity = &model->last_activity;
    if (event->thread != last_activity->peers_thread)
        return;
    if (event->record.stack && event->record.stack != last_activity->peers_stack) {
        last_activity->awaits_peers = event->record.kind != KL_LAUNCH;
        return;
    }
    pass_wait(model, event->ns - event->duration_ns);
    last_activity->peers_since_ns = event->ns;
}

void kl_last_activity_apply(struct kl_model *model, const struct kl_event *event, uint32_t stack)
{
    struct kl_last_activity *last_activity = &model->last_activity;
    const struct kl_record *record = &event->record;
    if (model->steady.steps >= 2 &&
        event->ns - last_activity->active_ns > last_activity->longest_pause_ns)
        last_activity->longest_pause_ns = event->ns - last_activity->active_ns;
    last_activity->active_ns = event->ns;
    last_activity->last_stack = stack ? stack : last_activity->last_stack;
    if (record->kind == KL_MARK)
        apply_mark(model, event);
    else if (last_activity->awaits_peers)
        apply_call_while_waiting(model, event);
}

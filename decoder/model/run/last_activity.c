#include "decoder/model/run/last_activity.h"

#include "decoder/base/units.h"
#include "decoder/model/devices.h"

/* With NCCL such a wait returns at once, or only issues copies. */
#define LEAST_WAIT_NS (200 * KL_US)

static void pass_wait(struct kl_model *model, int64_t until_ns)
{
    const struct kl_standing *standing = &model->standing;
    KL_EACH_DEVICE (model, device) {
        if (device->launches && !model->options.ignores_time &&
            until_ns - standing->peers_since_ns >= LEAST_WAIT_NS)
            kl_timeline_input(&device->timeline, standing->peers_since_ns, until_ns,
                              standing->peers_stack, KL_FROM_PEERS);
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
    struct kl_standing *standing = &model->standing;
    const struct kl_record *record = &event->record;
    bool is_waiter = standing->awaits_peers && event->thread == standing->peers_thread;
    if (record->op == KL_MARK_PEERS_END && is_waiter)
        pass_wait(model, event->ns);
    if (record->op == KL_MARK_BACKWARD)
        standing->backward_stack = record->stack;
    if (record->op <= KL_MARK_BACKWARD || (record->op == KL_MARK_PEERS_END && is_waiter))
        standing->awaits_peers = false;
    if (record->op != KL_MARK_PEERS_BEGIN || !drives_gpu(model, event->thread))
        return;
    standing->awaits_peers = standing->has_peers = true;
    standing->peers_thread = event->thread;
    standing->peers_stack = record->stack ? record->stack : standing->backward_stack;
    standing->peers_since_ns = event->ns;
}

/* Calls from within the wait have its stack, or none. Any other means that it was left by an
 * exception, and that the job has gone on. */
static void apply_call_while_waiting(struct kl_model *model, const struct kl_event *event)
{
    struct kl_standing *standing = &model->standing;
    if (event->thread != standing->peers_thread)
        return;
    if (event->record.stack && event->record.stack != standing->peers_stack) {
        standing->awaits_peers = event->record.kind != KL_LAUNCH;
        return;
    }
    pass_wait(model, event->ns - event->duration_ns);
    standing->peers_since_ns = event->ns;
}

void kl_standing_apply(struct kl_model *model, const struct kl_event *event, uint32_t stack)
{
    struct kl_standing *standing = &model->standing;
    const struct kl_record *record = &event->record;
    if (model->steady.steps >= 2 && event->ns - standing->active_ns > standing->longest_pause_ns)
        standing->longest_pause_ns = event->ns - standing->active_ns;
    standing->active_ns = event->ns;
    standing->last_stack = stack ? stack : standing->last_stack;
    if (record->kind == KL_MARK)
        apply_mark(model, event);
    else if (standing->awaits_peers)
        apply_call_while_waiting(model, event);
}

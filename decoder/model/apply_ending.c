#include "decoder/model/apply_ending.h"

enum kernel_role {
    NOT_LOOKED_UP,
    COMPUTES,
    COMMUNICATES,
};

static bool is_collective(struct kl_builder *builder, uint32_t kernel)
{
    const struct kl_names *names = &builder->trace->names;
    uint8_t *role = &builder->kernel_role[kernel < names->capacity ? kernel : 0];
    if (*role == NOT_LOOKED_UP)
        *role = kl_launch_means(names, kernel, KL_COLLECTIVE) ? COMMUNICATES : COMPUTES;
    return *role == COMMUNICATES;
}

/* Where stacks are sampled, it is the latest stack seen for the kernel. */
static uint32_t stack_of_launch(const struct kl_builder *builder, const struct kl_record *launch)
{
    uint32_t kernel = (uint32_t)launch->field[KL_LAUNCH_KERNEL];
    uint32_t known = kernel < builder->trace->names.capacity ? builder->kernel_stack[kernel] : 0;
    return launch->stack || !kernel || !known ? launch->stack : known - 1;
}

static void apply_launch(struct kl_builder *builder, const struct kl_event *event)
{
    struct kl_run *run = &builder->run;
    const struct kl_record *record = &event->record;
    uint32_t stack = stack_of_launch(builder, record);
    bool communicates = is_collective(builder, (uint32_t)record->field[KL_LAUNCH_KERNEL]);
    if (communicates)
        kl_collectives_kernel(&run->collectives, &builder->trace->names, event, stack);
    if (!(record->flags & KL_CAPTURED))
        kl_pending_add(&run->pending, event, stack, communicates ? KL_IS_COLLECTIVE : 0);
}

static void apply_graph(struct kl_run *run, const struct kl_event *event)
{
    bool communicates = kl_collectives_graph(&run->collectives, event);
    if (event->record.op == KL_GRAPH_LAUNCH)
        kl_pending_add(&run->pending, event, event->record.stack,
                       KL_IS_GRAPH | (communicates ? KL_IS_COLLECTIVE : 0));
}

/* With CUDA_LAUNCH_BLOCKING, a launch returns its own error. It is pending like any other, and a
 * suspect if its mark was reached. */
static void apply_failure(struct kl_builder *builder, const struct kl_event *event)
{
    struct kl_run *run = &builder->run;
    const struct kl_record *record = &event->record;
    if (record->result != KL_ERROR_DEINITIALIZED) {
        run->failed_call = *event;
        run->launches_at_failure = kl_all_launches(&run->counts);
    }
    if (!kl_error_is_sticky(record->result) || (run->crash.happened && !run->crash.context_ended))
        return;
    kl_pending_free(&run->crash.pending);
    run->crash = (struct kl_crash){.happened = true, .call = *event, .step = run->last_step};
    kl_pending_init(&run->crash.pending);
    if (record->kind == KL_LAUNCH)
        run->crash.call.record.stack = stack_of_launch(builder, record);
}

/* What was pending on a dead context stays with its crash, and a new context starts afresh. */
static void apply_context(struct kl_run *run, const struct kl_record *record)
{
    if (!run->crash.happened || run->crash.context_ended || record->op == KL_CONTEXT_CREATE ||
        record->op == KL_CONTEXT_RETAIN)
        return;
    struct kl_pending_work empty = run->crash.pending;
    run->crash.pending = run->pending;
    run->pending = empty;
    run->crash.context_ended = true;
    run->crash.launches_before = kl_all_launches(&run->counts);
}

static void apply_success(struct kl_builder *builder, const struct kl_event *event)
{
    struct kl_run *run = &builder->run;
    const struct kl_record *record = &event->record;
    if (record->kind == KL_LAUNCH)
        apply_launch(builder, event);
    else if (record->flags & KL_CAPTURED)
        return;
    else if (record->kind == KL_GRAPH)
        apply_graph(run, event);
    else if (record->kind == KL_SYNC || record->kind == KL_COPY || record->kind == KL_PROGRESS ||
             record->kind == KL_COST)
        kl_pending_apply(&run->pending, event);
    else if (record->kind == KL_CONTEXT)
        apply_context(run, record);
}

void kl_apply_ending(struct kl_builder *builder, const struct kl_event *event)
{
    struct kl_run *run = &builder->run;
    const struct kl_record *record = &event->record;
    if (event->signal == KL_HAPPENED)
        kl_incidents_apply(&run->whole.incidents, record);
    run->pending.step = run->whole.incidents.steps;
    if (record->kind == KL_ALLOCATOR || record->flags & KL_UNFINISHED)
        return;
    if (record->kind == KL_NCCL_CALL) {
        kl_collectives_call(&run->collectives, event);
        if (record->op == KL_NCCL_ABORT)
            kl_last_activity_abort(run, event);
    } else if (record->result) {
        apply_failure(builder, event);
    } else {
        apply_success(builder, event);
    }
}

void kl_apply_incident(struct kl_builder *builder, const struct kl_event *event)
{
    struct kl_run *run = &builder->run;
    const struct kl_record *record = &event->record;
    kl_whole_run_restore(&run->whole, record);
    if (record->op == KL_INCIDENT_LAST_CALL) {
        run->last_activity.active_ns = event->ns;
        run->last_activity.last_stack = record->stack;
    }
    if (record->op == KL_INCIDENT_ERROR && kl_error_is_sticky(record->result)) {
        struct kl_event call = *event;
        call.record.kind = KL_SYNC;
        call.record.op = KL_SYNC_QUERY;
        apply_failure(builder, &call);
        run->crash.step = record->field[KL_INCIDENT_STEP];
    }
}

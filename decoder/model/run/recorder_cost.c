#include "decoder/model/run/recorder_cost.h"

#include <math.h>
#include <stdlib.h>

#include "decoder/base/units.h"
#include "decoder/model/devices.h"

#define MOST_SHED_CALLS (1ULL << 40)

void kl_tracing_open(struct kl_model *model)
{
    const char *millionths = kl_fact(&model->trace->names, KL_FACT_BUDGET);
    model->tracing.budget_share = millionths ? (double)strtoul(millionths, NULL, 10) / 1e6 : 0;
}

/* No period is steady time unless all of it was recorded. */
static void enter_level(struct kl_model *model, enum kl_shed_level level, int64_t ns)
{
    struct kl_tracing *tracing = &model->tracing;
    if (ns > tracing->since_ns) {
        tracing->shed_ns[tracing->level] += (double)(ns - tracing->since_ns);
        tracing->since_ns = ns;
    }
    if (level >= KL_SHED_WORK && tracing->level < KL_SHED_WORK)
        kl_threads_leave_ranges(&model->threads);
    tracing->level = level;
    if (model->steady.is_shed != (level != KL_SHED_NOTHING))
        kl_end_period(model, kl_steady_shed(&model->steady, ns, level != KL_SHED_NOTHING));
}

void kl_tracing_resume(struct kl_model *model, int64_t ns)
{
    struct kl_tracing *tracing = &model->tracing;
    bool is_the_start =
        !model->counts.events && !kl_starts_mid_run(model->trace) && !model->state_is_unknown;
    tracing->since_ns = tracing->recorded_ns = ns;
    if (tracing->budget_share > 0 && !is_the_start)
        enter_level(model, KL_SHED_STACKS, ns);
}

/* Whose launches they were is not known, so each device that has had some is taken to go on. */
static void count_shed_launches(struct kl_model *model, uint64_t count, int64_t ns)
{
    model->counts.shed_launches += count;
    model->last_work_ns = model->standing.active_ns = ns;
    KL_EACH_DEVICE (model, device)
        device->growth.activity.launches += device->launches ? count : 0;
}

void kl_tracing_apply(struct kl_model *model, const struct kl_event *event)
{
    struct kl_tracing *tracing = &model->tracing;
    const struct kl_record *record = &event->record;
    bool is_stepping = model->steady.steps >= 2 && tracing->recorded_ns >= model->second_step_ns;
    tracing->is_measured = true;
    for (unsigned field = 0; field < KL_COST_FIELDS; field++) {
        tracing->sum[field] += (double)record->field[field];
        tracing->stepping_cost_ns +=
            is_stepping && field < KL_COST_PARTS ? (double)record->field[field] : 0;
    }
    tracing->stepping_ns += is_stepping ? (double)(event->ns - tracing->recorded_ns) : 0;
    tracing->recorded_ns = event->ns;
    uint64_t shed = record->field[KL_COST_SHED_LAUNCHES];
    if (shed && shed < MOST_SHED_CALLS)
        count_shed_launches(model, shed, event->ns);
    enter_level(model, record->op < KL_SHED_WAITS ? record->op : KL_SHED_WAITS, event->ns);
}

void kl_tracing_close(struct kl_model *model)
{
    enter_level(model, model->tracing.level, model->last_ns);
}

double kl_cost_share(const struct kl_model *model)
{
    const struct kl_tracing *tracing = &model->tracing;
    double cost_ns = 0;
    if (tracing->stepping_ns >= KL_SECOND)
        return tracing->stepping_cost_ns / tracing->stepping_ns;
    for (unsigned part = 0; part < KL_COST_PARTS; part++)
        cost_ns += tracing->sum[part];
    return tracing->is_measured && model->last_ns > model->first_ns
               ? cost_ns / (double)(model->last_ns - model->first_ns)
               : NAN;
}

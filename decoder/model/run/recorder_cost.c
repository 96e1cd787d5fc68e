#include "decoder/model/run/recorder_cost.h"

#include <math.h>
#include <stdlib.h>

#include "decoder/base/units.h"
#include "decoder/model/devices.h"

#define MOST_SHED_CALLS (1ULL << 40)

void kl_recorder_cost_open(struct kl_model *model)
{
    const char *millionths = kl_fact(&model->trace->names, KL_FACT_BUDGET);
    model->recorder_cost.budget_share =
        millionths ? (double)strtoul(millionths, NULL, 10) / 1e6 : 0;
}

/* No period is steady time unless all of it was recorded. */
static void enter_level(struct kl_model *model, enum kl_shed_level level, int64_t ns)
{
    struct kl_recorder_cost *recorder_cost = &model->recorder_cost;
    if (ns > recorder_cost->since_ns) {
        recorder_cost->shed_ns[recorder_cost->level] += (double)(ns - recorder_cost->since_ns);
        recorder_cost->since_ns = ns;
    }
    if (level >= KL_SHED_WORK && recorder_cost->level < KL_SHED_WORK)
        kl_threads_leave_ranges(&model->threads);
    recorder_cost->level = level;
    if (model->steady.is_shed != (level != KL_SHED_NOTHING))
        kl_end_period(model, kl_steady_shed(&model->steady, ns, level != KL_SHED_NOTHING));
}

void kl_recorder_cost_resume(struct kl_model *model, int64_t ns)
{
    struct kl_recorder_cost *recorder_cost = &model->recorder_cost;
    bool is_the_start =
        !model->counts.events && !kl_starts_mid_run(model->trace) && !model->state_is_unknown;
    recorder_cost->since_ns = recorder_cost->recorded_ns = ns;
    if (recorder_cost->budget_share > 0 && !is_the_start)
        enter_level(model, KL_SHED_STACKS, ns);
}

/* Whose launches they were is not known, so each device that has had some is taken to go on. */
static void count_shed_launches(struct kl_model *model, uint64_t count, int64_t ns)
{
    model->counts.shed_launches += count;
    model->last_work_ns = model->last_activity.active_ns = ns;
    KL_EACH_DEVICE (model, device)
        device->growth.activity.launches += device->launches ? count : 0;
}

void kl_recorder_cost_apply(struct kl_model *model, const struct kl_event *event)
{
    struct kl_recorder_cost *recorder_cost = &model->recorder_cost;
    const struct kl_record *record = &event->record;
    bool is_stepping =
        model->steady.steps >= 2 && recorder_cost->recorded_ns >= model->second_step_ns;
    recorder_cost->is_measured = true;
    for (unsigned field = 0; field < KL_COST_FIELDS; field++) {
        recorder_cost->sum[field] += (double)record->field[field];
        recorder_cost->stepping_cost_ns +=
            is_stepping && field < KL_COST_PARTS ? (double)record->field[field] : 0;
    }
    recorder_cost->stepping_ns +=
        is_stepping ? (double)(event->ns - recorder_cost->recorded_ns) : 0;
    recorder_cost->recorded_ns = event->ns;
    uint64_t shed = record->field[KL_COST_SHED_LAUNCHES];
    if (shed && shed < MOST_SHED_CALLS)
        count_shed_launches(model, shed, event->ns);
    enter_level(model, record->op < KL_SHED_WAITS ? record->op : KL_SHED_WAITS, event->ns);
}

void kl_recorder_cost_close(struct kl_model *model)
{
    enter_level(model, model->recorder_cost.level, model->last_ns);
}

double kl_cost_share(const struct kl_model *model)
{
    const struct kl_recorder_cost *recorder_cost = &model->recorder_cost;
    double cost_ns = 0;
    if (recorder_cost->stepping_ns >= KL_SECOND)
        return recorder_cost->stepping_cost_ns / recorder_cost->stepping_ns;
    for (unsigned part = 0; part < KL_COST_PARTS; part++)
        cost_ns += recorder_cost->sum[part];
    return recorder_cost->is_measured && model->last_ns > model->first_ns
               ? cost_ns / (double)(model->last_ns - model->first_ns)
               : NAN;
}

#include "decoder/replay/changes/change.h"

#include <stdlib.h>

#include "decoder/replay/changes/batch.h"
#include "decoder/replay/changes/outlook.h"

/* An operation of the changed script. */
struct step {
    uint64_t time;
    uint32_t index; /* of a tensor or a control */
    uint8_t op;     /* KL_SCRIPT_RARE for any control */
};

struct steps {
    KL_LIST(struct step) list;
};

static void resize(const struct kl_program *program, struct kl_program_tensor *tensor,
                   const struct kl_job_change *change)
{
    double factor = (double)change->new_batch / (double)change->old_batch;
    if (tensor->is_doubtful && change->bound != KL_LIKELY)
        tensor->scales = (factor > 1) == (change->bound == KL_AT_MOST);
    if (tensor->scales)
        tensor->bytes = kl_scaled_bytes(program, tensor, factor);
}

/* A tensor of no bytes is left out of the replay. */
static kl_program_tensors changed_tensors(const struct kl_program *program,
                                          const struct kl_job_change *change)
{
    kl_program_tensors tensors = {0};
    uint64_t first_use = KL_NEVER; /* of the model, after the latest load */
    for (size_t index = 0; index < program->tensors.count; index++)
        *KL_PUSH(&tensors) = program->tensors.item[index];
    for (size_t index = tensors.count; index--;) {
        struct kl_program_tensor *tensor = &tensors.item[index];
        bool is_loaded = tensor->origin.purpose == KL_FOR_CHECKPOINT;
        if (change->old_batch)
            resize(program, tensor, change);
        if (change->fuses_optimizer && tensor->origin.part == KL_IN_OPTIMIZER &&
            tensor->role == KL_TEMPORARIES)
            tensor->bytes = 0;
        if (change->drops_checkpoint && is_loaded && tensor->role == KL_OTHER_TENSORS &&
            tensor->freed > first_use)
            tensor->freed = tensor->reusable = first_use;
        if (tensor->origin.part == KL_IN_FORWARD_PASS || tensor->role == KL_ACTIVATIONS)
            first_use = tensor->born - 1;
    }
    if (change->checkpointed)
        kl_checkpoint_layers(change->checkpointed, &tensors);
    return tensors;
}

static int earliest_first(const void *left, const void *right)
{
    const struct step *one = left;
    const struct step *other = right;
    int order = KL_DESCENDING(other->time, one->time);
    order = order ? order : KL_DESCENDING(other->index, one->index);
    return order ? order : KL_DESCENDING(one->op == KL_SCRIPT_ALLOC, other->op == KL_SCRIPT_ALLOC);
}

static void add_step(struct steps *steps, uint64_t time, size_t index, enum kl_script_op op)
{
    if (time != KL_NEVER)
        *KL_PUSH(&steps->list) = (struct step){time, (uint32_t)index, op};
}

static struct steps steps_of(const struct kl_program *program, const kl_program_tensors *tensors)
{
    struct steps steps = {0};
    for (size_t index = 0; index < program->controls.count; index++)
        add_step(&steps, program->controls.item[index].time, index, KL_SCRIPT_RARE);
    for (size_t index = 0; index < tensors->count; index++) {
        const struct kl_program_tensor *tensor = &tensors->item[index];
        bool is_optional = kl_is_optional_workspace(program, tensor);
        if (tensor->bytes)
            add_step(&steps, tensor->born, index, is_optional ? KL_SCRIPT_FAILED : KL_SCRIPT_ALLOC);
        if (!tensor->bytes || is_optional)
            continue;
        if (tensor->freed < tensor->reusable)
            add_step(&steps, tensor->freed, index, KL_SCRIPT_DEFER);
        add_step(&steps, tensor->reusable, index, KL_SCRIPT_FREE);
    }
    kl_sort(steps.list.item, steps.list.count, sizeof *steps.list.item, earliest_first);
    return steps;
}

static void put(struct kl_spool *spool, enum kl_script_op op, uint64_t value)
{
    kl_spool_put(spool, value << KL_SCRIPT_OP_BITS | op);
}

/* Returns the most that is requested at once. A replay grants KL_SCRIPT_FAILED if it can, and frees
 * it at once, which is just what becomes of an optional workspace. */
static uint64_t write_script(const struct kl_program *program, const kl_program_tensors *tensors,
                             struct kl_replay_script *script)
{
    struct steps steps = steps_of(program, tensors);
    uint32_t *slot = kl_new(tensors->count, sizeof *slot);
    uint64_t lane = UINT64_MAX;
    uint64_t live = 0;
    uint64_t peak = 0;
    for (const struct step *step = steps.list.item; step < steps.list.item + steps.list.count;
         step++) {
        if (step->op == KL_SCRIPT_RARE) {
            const struct kl_program_control *control = &program->controls.item[step->index];
            for (size_t index = 0; index < control->count; index++)
                kl_spool_put(&script->spool, control->number[index]);
            lane = UINT64_MAX;
            continue;
        }
        const struct kl_program_tensor *tensor = &tensors->item[step->index];
        if (step->op == KL_SCRIPT_FREE || step->op == KL_SCRIPT_DEFER) {
            put(&script->spool, step->op, slot[step->index]);
            live -= step->time == tensor->freed ? tensor->bytes : 0;
            continue;
        }
        if (lane != tensor->lane)
            put(&script->spool, KL_SCRIPT_LANE, lane = tensor->lane);
        put(&script->spool, step->op, tensor->bytes);
        kl_spool_put(&script->spool, tensor->stack);
        peak = live + tensor->bytes > peak ? live + tensor->bytes : peak;
        if (step->op == KL_SCRIPT_ALLOC) {
            slot[step->index] = (uint32_t)script->most_slots++;
            live += tensor->bytes;
        }
    }
    free(slot);
    free(steps.list.item);
    return peak;
}

struct kl_changed_outcome kl_try_change(const struct kl_program *program,
                                        const struct kl_job_change *change)
{
    const struct kl_whatif *whatif = program->whatif;
    kl_program_tensors tensors = changed_tensors(program, change);
    struct kl_replay_script script = whatif->memory->script;
    struct kl_changed_outcome outcome;
    script.spool = (struct kl_spool){0};
    script.most_slots = 0;
    if (!tensors.count)
        return (struct kl_changed_outcome){0};
    if (program->ends_at_failure && !change->ends_at_failure)
        kl_add_rest_of_step(program, change, &tensors);
    outcome.peak_requested_bytes = write_script(program, &tensors, &script);
    outcome.replay = kl_replay(
        whatif->trace, whatif->memory,
        &(struct kl_trial){whatif->release, change->conf ? change->conf : &whatif->recorded_conf,
                           .limit_bytes = whatif->limit_bytes, .script = &script});
    outcome.replay.failed_allocs = outcome.replay.fails_anew;
    outcome.replay.failed_bytes *= outcome.replay.fails_anew;
    outcome.replay.failed_stack *= outcome.replay.fails_anew;
    outcome.replay.matches = false;
    kl_spool_free(&script.spool);
    free(tensors.item);
    return outcome;
}

#include "decoder/findings/memory/oom_fix.h"

#include <math.h>
#include <stdlib.h>

#include "decoder/findings/wording.h"

/* Healthy training jobs have up to about 15% in gaps between blocks at their peak. */
#define TIGHT_SHARE 0.85

/* Cheapest first. Halving a batch costs little time, and checkpointing about a quarter more. */
static const struct {
    uint64_t divisor;
    bool checkpoints;
} candidates[] = {{1, false}, {2, false},  {1, true}, {4, false},  {2, true},  {8, false},
                  {4, true},  {16, false}, {8, true}, {32, false}, {16, true}, {32, true}};

void kl_failed_job_read(const struct kl_rule_input *input, struct kl_failed_job *job)
{
    bool is_trusted = kl_whatif_of(input) != NULL;
    bool recomputes = false;
    *job = (struct kl_failed_job){0};
    if (!input->replays->whatif.memory || input->memory->failed_alloc.by_driver ||
        !input->memory->script.failed_allocs)
        return;
    kl_program_read(&job->program, &input->replays->whatif, true);
    if (!job->program.ends_at_failure)
        return;
    for (size_t index = 0; index < job->program.tensors.count; index++) {
        const struct kl_program_tensor *tensor = &job->program.tensors.item[index];
        job->runs_model |=
            tensor->origin.part == KL_IN_FORWARD_PASS || tensor->role == KL_ACTIVATIONS;
        recomputes |= tensor->origin.part == KL_IN_RECOMPUTATION || tensor->origin.is_checkpointed;
    }
    job->is_known = true;
    job->can_replay = is_trusted && !job->program.restores_graphs;
    job->batch = kl_find_batch_tensors(&job->program, 1);
    job->layers = recomputes ? (kl_layers){0} : kl_find_layers(&job->program);
    job->outlook = kl_outlook_of(&job->program);
    job->state = kl_model_state_of(&job->program);
}

void kl_failed_job_free(struct kl_failed_job *job)
{
    kl_program_free(&job->program);
    free(job->layers.item);
}

static bool try_fix(const struct kl_failed_job *job, struct kl_job_change change,
                    struct kl_oom_fix *fix)
{
    struct kl_changed_outcome outcome = kl_try_change(&job->program, &change);
    if (kl_fits(&outcome))
        *fix = (struct kl_oom_fix){true, change, .outcome = outcome};
    return kl_fits(&outcome);
}

const struct kl_prediction *kl_lasting_setting(const struct kl_rule_input *input,
                                               const struct kl_failed_job *job)
{
    const struct kl_prediction *best = kl_best_setting(input, false);
    const struct kl_ranking *ranking = &input->replays->ranking;
    struct kl_oom_fix fix;
    if (!best || !kl_gets_past_failure(&best->outcome) || !kl_gets_past_failure(&best->other_way))
        return NULL;
    if (!job->can_replay || !job->state.gradient_bytes ||
        try_fix(job, (struct kl_job_change){.conf = &best->conf}, &fix))
        return best;
    for (const struct kl_prediction *other = ranking->item; other < ranking->item + ranking->count;
         other++) {
        if (other != best && other->conf.expandable && !other->ruled_out && !other->is_recorded &&
            kl_gets_past_failure(&other->outcome) &&
            try_fix(job, (struct kl_job_change){.conf = &other->conf}, &fix))
            return other;
    }
    return NULL;
}

/* A batch of one cannot be halved, and nothing else is advised for a job that runs no model. */
static bool applies(const struct kl_failed_job *job, uint64_t divisor, bool checkpoints)
{
    uint64_t batch = job->batch.leading_size;
    return (divisor == 1 || (job->runs_model && (!batch || divisor <= batch))) &&
           (!checkpoints || job->layers.count > 1);
}

/* The gaps of a step that never ran cannot be replayed, so a tight fit must do without them. */
static void add_expandable_segments(const struct kl_rule_input *input,
                                    const struct kl_failed_job *job, struct kl_oom_fix *fix)
{
    const struct kl_ranking *ranking = &input->replays->ranking;
    if (job->outlook == KL_REST_AS_BEFORE || !job->state.gradient_bytes ||
        input->memory->cache.expandable ||
        (double)fix->outcome.peak_requested_bytes <
            TIGHT_SHARE * (double)input->replays->whatif.control.limit_bytes)
        return;
    kl_best_setting(input, false);
    for (size_t index = 0; index < ranking->count && !fix->setting; index++) {
        const struct kl_prediction *setting = &ranking->item[index];
        struct kl_job_change change = fix->change;
        change.conf = &setting->conf;
        if (kl_sets_only(setting, "expandable_segments") && !setting->ruled_out &&
            try_fix(job, change, fix))
            fix->setting = setting;
    }
}

bool kl_changes_job(const struct kl_job_change *change)
{
    return change->old_batch > 1 || change->checkpointed || change->fuses_optimizer ||
           change->drops_checkpoint;
}

struct kl_oom_fix kl_cheapest_fix(const struct kl_rule_input *input,
                                  const struct kl_failed_job *job, struct kl_job_change base)
{
    struct kl_oom_fix fix = {0};
    bool trains = job->state.gradient_bytes != 0;
    if (!job->can_replay)
        return fix;
    const struct kl_prediction *setting =
        job->outlook == KL_REST_IS_UNKNOWN || base.drops_checkpoint || base.fuses_optimizer
            ? NULL
            : kl_lasting_setting(input, job);
    if (setting && try_fix(job, (struct kl_job_change){.conf = &setting->conf}, &fix))
        fix.setting = setting;
    for (size_t index = 0; index < KL_COUNT(candidates) && !fix.is_found; index++) {
        struct kl_job_change change = base;
        if (!applies(job, candidates[index].divisor, candidates[index].checkpoints))
            continue;
        change.old_batch = candidates[index].divisor;
        change.new_batch = 1;
        change.checkpointed = candidates[index].checkpoints ? &job->layers : NULL;
        bool changes_something = index || base.drops_checkpoint;
        if (changes_something && try_fix(job, change, &fix))
            break;
        change.fuses_optimizer = true;
        if (trains)
            try_fix(job, change, &fix);
    }
    struct kl_job_change accumulating = fix.change;
    accumulating.accumulates = true;
    if (fix.is_found && trains && fix.change.old_batch > 1)
        try_fix(job, accumulating, &fix);
    if (fix.is_found && !fix.setting)
        add_expandable_segments(input, job, &fix);
    return fix;
}

static uint32_t failed_stack(const struct kl_rule_input *input)
{
    return input->memory->failed_alloc.stack;
}

static const char *batch_text(const struct kl_rule_input *input, const struct kl_job_change *change)
{
    const char *batch = kl_fix_at(input, KL_SMALLER_BATCH, failed_stack(input), NULL);
    unsigned long long divisor = change->old_batch;
    const char *text = divisor == 2 ? kl_format(input->arena, "Halve %s", batch)
                                    : kl_format(input->arena, "Divide %s by %llu", batch, divisor);
    if (!change->accumulates)
        return text;
    const char *steps = kl_fix_at(input, KL_ACCUMULATED_BATCHES, failed_stack(input), NULL);
    return kl_format(input->arena, "%s, and %s to keep the effective batch", text,
                     divisor == 2 ? kl_format(input->arena, "double %s", steps)
                                  : kl_format(input->arena, "multiply %s by %llu", steps, divisor));
}

static const char *fused_text(const struct kl_rule_input *input, const struct kl_failed_job *job)
{
    struct kl_site site = kl_site_of(input->sites, failed_stack(input));
    bool has_failed =
        kl_origin_of(input->memory->process->origins, failed_stack(input)).part == KL_IN_OPTIMIZER;
    return kl_format(input->arena, "%s%s",
                     kl_fix_at(input, KL_FUSED_OPTIMIZER, failed_stack(input),
                               has_failed ? kl_where(input->arena, &site.place) : NULL),
                     job->state.knows_optimizer ? "" : ", unless that is done already");
}

static const char *replay_text(const struct kl_rule_input *input, const struct kl_failed_job *job,
                               const struct kl_oom_fix *fix)
{
    const char *needed = kl_keep(input->arena, kl_bytes(fix->outcome.peak_requested_bytes).text);
    if (job->outlook == KL_REST_IS_UNKNOWN)
        return kl_format(input->arena,
                         "In a replay this allocation then succeeds; the trace ends before the "
                         "%s does, so more may be needed.",
                         job->state.gradient_bytes ? "forward pass" : "work");
    return kl_format(input->arena, "In a replay the whole step then fits, with %s in tensors%s.",
                     needed, job->state.knows_optimizer ? "" : ", counting Adam's state");
}

const char *kl_fix_text(const struct kl_rule_input *input, const struct kl_failed_job *job,
                        const struct kl_oom_fix *fix)
{
    const struct kl_job_change *change = &fix->change;
    const char *const parts[] = {
        change->old_batch > 1 ? batch_text(input, change) : NULL,
        change->checkpointed ? kl_fix_at(input, KL_CHECKPOINTED_LAYERS, failed_stack(input), NULL)
                             : NULL,
        change->fuses_optimizer ? fused_text(input, job) : NULL,
        fix->setting ? kl_format(input->arena, "%s%s", kl_setting_text(input, fix->setting),
                                 kl_changes_job(change) ? " too, as little is left to spare" : "")
                     : NULL,
    };
    const char *text = "";
    for (size_t index = 0; index < KL_COUNT(parts); index++) {
        if (parts[index])
            text = kl_format(input->arena, "%s%s. ", text, parts[index]);
    }
    return kl_format(input->arena, "%s%s", text, replay_text(input, job, fix));
}

void kl_add_fix_metrics(const struct kl_rule_input *input, const struct kl_oom_fix *fix,
                        struct kl_metrics *metrics)
{
    const struct kl_job_change *change = &fix->change;
    const char *const parts[] = {
        change->drops_checkpoint ? "delete-checkpoint" : NULL,
        fix->setting ? "allocator-setting" : NULL,
        change->old_batch > 1 ? "smaller-batch" : NULL,
        change->checkpointed ? "checkpointing" : NULL,
        change->fuses_optimizer ? "fused-optimizer" : NULL,
    };
    const char *text = NULL;
    for (size_t index = 0; index < KL_COUNT(parts); index++) {
        if (parts[index])
            text = text ? kl_format(input->arena, "%s,%s", text, parts[index]) : parts[index];
    }
    kl_add_text(metrics, "fix", text);
    kl_add_number(metrics, "batch_divisor",
                  change->old_batch > 1 ? (double)change->old_batch : NAN);
    kl_add_number(metrics, "needed_bytes",
                  fix->is_found ? (double)fix->outcome.peak_requested_bytes : NAN);
}

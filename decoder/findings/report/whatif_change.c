#include "decoder/findings/report/whatif_change.h"

#include <math.h>
#include <stdlib.h>

#include "decoder/findings/memory/memory_rule.h"
#include "decoder/findings/report/recomputation_time.h"

/* Of the bytes that should grow with the batch, for it to be the job's real batch. */
#define MOST_INDIVISIBLE_SHARE 0.5
#define ENOUGH_SHAPED_SHARE 0.9
/* Of the predicted peak: how far apart its bounds may be, for each confidence. */
#define HIGH_SPREAD 0.05
#define MEDIUM_SPREAD 0.20

struct passes {
    bool runs_model;
    bool has_backward;
    bool checkpoints;
};

static struct passes passes_of(const struct kl_program *program)
{
    struct passes passes = {0};
    for (size_t index = 0; index < program->tensors.count; index++) {
        const struct kl_program_tensor *tensor = &program->tensors.item[index];
        passes.runs_model |=
            tensor->origin.part == KL_IN_FORWARD_PASS || tensor->role == KL_ACTIVATIONS;
        passes.has_backward |= tensor->origin.part == KL_IN_BACKWARD_PASS;
        passes.checkpoints |= tensor->origin.is_checkpointed;
    }
    return passes;
}

static const char *why_no_checkpointing(const struct kl_changed_job *job, struct passes passes)
{
    if (passes.checkpoints)
        return "the job uses activation checkpointing already";
    if (!passes.has_backward && !job->program.ends_at_failure)
        return "the job runs no backward pass, so it has no activations to recompute";
    return job->layers.count > 1
               ? NULL
               : "the forward pass shows no repeated layers to checkpoint; if the "
                 "model is compiled, record it without torch.compile";
}

/* A job that died of its failure has no later events. */
static bool ends_at_failure(const struct kl_changed_job *job, const struct kl_whatif *whatif)
{
    struct kl_rule_input input = {.trace = whatif->trace, .run = job->model->run};
    const struct kl_failed_alloc *failed_alloc = &whatif->memory->failed_alloc;
    return whatif->memory->script.failed_allocs && !failed_alloc->by_driver &&
           !kl_worked_on(&input, failed_alloc);
}

const char *kl_changed_job_read(struct kl_changed_job *job, const struct kl_whatif *whatif)
{
    const struct kl_change_question *question = &job->question;
    kl_program_read(&job->program, whatif, ends_at_failure(job, whatif));
    struct passes passes = passes_of(&job->program);
    job->batch =
        kl_find_batch_tensors(&job->program, question->old_batch ? question->old_batch : 1);
    job->layers = kl_find_layers(&job->program);
    double expected = job->batch.scaled_bytes + job->batch.indivisible_bytes;
    if (!whatif->is_trusted)
        return "a replay does not reproduce the recording; `kernalin whatif` alone says how far "
               "off "
               "it is";
    if (job->program.restores_graphs)
        return "its CUDA graphs fix their tensors' addresses; record the job without graphs";
    if (!passes.runs_model || expected <= 0)
        return "the trace shows no forward pass, so nothing says which tensors depend on the batch";
    if (job->batch.indivisible_bytes > MOST_INDIVISIBLE_SHARE * expected)
        return kl_format(whatif->arena,
                         "most activations' sizes are no multiple of %llu; give the batch that "
                         "this process ran per forward pass",
                         (unsigned long long)question->old_batch);
    return question->checkpoints ? why_no_checkpointing(job, passes) : NULL;
}

void kl_changed_job_free(struct kl_changed_job *job)
{
    kl_program_free(&job->program);
    free(job->layers.item);
}

static bool fits_with(const struct kl_changed_job *job, struct kl_job_change change, uint64_t batch)
{
    change.new_batch = batch;
    struct kl_changed_outcome outcome = kl_try_change(&job->program, &change);
    return kl_fits(&outcome);
}

/* 0 if none fits. */
static uint64_t largest_batch(const struct kl_changed_job *job, struct kl_job_change change)
{
    uint64_t fitting = 0;
    uint64_t failing = change.old_batch;
    for (; failing <= KL_MAX_BATCH && fits_with(job, change, failing); failing *= 2)
        fitting = failing;
    while (failing - fitting > 1) {
        uint64_t middle = fitting + (failing - fitting) / 2;
        *(fits_with(job, change, middle) ? &fitting : &failing) = middle;
    }
    return fitting;
}

static const char *change_text(struct kl_arena *arena, const struct kl_job_change *change)
{
    const char *batch =
        kl_format(arena, "a batch of %s", kl_number((double)change->new_batch).text);
    if (!change->checkpointed)
        return batch;
    return change->old_batch ? kl_format(arena, "%s and activation checkpointing", batch)
                             : "activation checkpointing";
}

static const char *evidence_text(const struct kl_changed_job *job, bool has_shapes)
{
    const char *batch = has_shapes
                            ? "Recorded shapes show which tensors grow with the batch."
                            : "Stacks and sizes show which tensors grow with the batch, since "
                              "most have no recorded shape.";
    if (!job->question.checkpoints)
        return batch;
    return kl_format(job->program.whatif->arena,
                     "%s%sEach of the repeated layers is taken to keep only its output.",
                     job->question.old_batch ? batch : "", job->question.old_batch ? " " : "");
}

/* Checkpointing moves tensors in time, which gives other gaps than a rerun would have. */
static void judge_confidence(const struct kl_changed_job *job, struct kl_job_change change,
                             const struct kl_changed_outcome *likely,
                             struct kl_change_answer *answer)
{
    struct kl_arena *arena = job->program.whatif->arena;
    change.bound = KL_AT_LEAST;
    struct kl_changed_outcome least = kl_try_change(&job->program, &change);
    change.bound = KL_AT_MOST;
    struct kl_changed_outcome most = kl_try_change(&job->program, &change);
    double spread = ((double)most.peak_requested_bytes - (double)least.peak_requested_bytes) /
                    (double)likely->peak_requested_bytes;
    bool has_shapes = job->batch.shaped_bytes >= ENOUGH_SHAPED_SHARE * job->batch.scaled_bytes;
    bool is_close = kl_fits(&least) != kl_fits(&most);
    bool assumes =
        job->program.ends_at_failure && kl_outlook_of(&job->program) != KL_REST_AS_BEFORE;
    bool is_high = has_shapes && spread <= HIGH_SPREAD && !job->program.ends_at_failure &&
                   !change.checkpointed && !job->program.whatif->opens_mid_run;
    double peak = (double)likely->replay.peak_reserved_bytes;
    answer->least_peak_bytes = fmin(peak, (double)least.replay.peak_reserved_bytes);
    answer->most_peak_bytes = fmax(peak, (double)most.replay.peak_reserved_bytes);
    answer->confidence =
        is_close || assumes || spread > MEDIUM_SPREAD ? "low" : (is_high ? "high" : "medium");
    answer->basis = kl_format(
        arena, "%s%s%s%s", evidence_text(job, has_shapes),
        spread > HIGH_SPREAD / 2
            ? kl_format(arena,
                        " Some tensors could go either way, so the peak in tensors is %s to %s.",
                        kl_bytes(least.peak_requested_bytes).text,
                        kl_bytes(most.peak_requested_bytes).text)
            : "",
        is_close ? " That is so near the limit that the job may or may not fit." : "",
        assumes ? " The trace ends before a whole step, so the rest of it is assumed, with Adam's "
                  "state."
                : "");
}

const char *kl_predict_change(const struct kl_changed_job *job, struct kl_prediction *prediction,
                              struct kl_change_answer *answer)
{
    const struct kl_change_question *question = &job->question;
    const struct kl_program *program = &job->program;
    struct kl_job_change change = {&prediction->conf, question->old_batch, question->new_batch,
                                   .checkpointed = question->checkpoints ? &job->layers : NULL};
    bool searches = question->old_batch && !question->new_batch;
    bool is_blind = program->ends_at_failure && kl_outlook_of(program) == KL_REST_IS_UNKNOWN;
    if (searches && program->whatif->control.limit_bytes == UINT64_MAX)
        return "the file does not give the GPU's size; give it with --memory-limit";
    uint64_t largest = searches && !is_blind ? largest_batch(job, change) : 0;
    change.new_batch = searches ? largest + !largest : change.new_batch;
    change.ends_at_failure = is_blind;
    struct kl_changed_outcome outcome = kl_try_change(program, &change);
    if (is_blind && (searches || kl_fits(&outcome)))
        return "the job ran out of memory before its forward pass ended, so the trace does not "
               "show "
               "what a whole step needs; record a run that fits, with any smaller batch";
    prediction->outcome = prediction->other_way = outcome.replay;
    *answer = (struct kl_change_answer){
        change_text(program->whatif->arena, &change),
        question->old_batch ? (double)change.new_batch : NAN,
        searches ? (double)largest : NAN,
        question->checkpoints,
        (double)outcome.peak_requested_bytes,
        .added_ns = NAN,
        .added_share = NAN,
    };
    if (question->checkpoints) {
        struct kl_added_time added =
            kl_recomputation_time(job->model, job->device, program, &job->layers);
        answer->added_share = added.share;
        answer->added_ns = question->old_batch ? NAN : round(added.ns);
    }
    judge_confidence(job, change, &outcome, answer);
    return NULL;
}

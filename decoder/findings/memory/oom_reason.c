#include "decoder/findings/memory/oom_reason.h"

#include <math.h>

#include "decoder/findings/memory/large_tensor.h"
#include "decoder/findings/memory/memory_rule.h"

/* Of the limit: from here a checkpoint is worth deleting, even if that is not enough. */
#define CHECKPOINT_SHARE 0.05
/* A model's state needs some room beside it, whatever the batch. */
#define USABLE_SHARE 0.97

struct search {
    const struct kl_rule_input *input;
    const struct kl_oom_case *found;
    struct kl_site asker;
    struct kl_arena *arena;
    struct kl_origin origin; /* of the failed allocation */
};

static const char *bytes_text(const struct search *search, double bytes)
{
    return kl_keep(search->arena, kl_bytes_clamped(bytes).text);
}

static const char *excess_text(const struct search *search)
{
    double excess = kl_excess_bytes(search->found);
    return isnan(excess)
               ? ""
               : kl_format(search->arena,
                           " This allocation is %s over the limit, and later ones may need "
                           "more.",
                           bytes_text(search, excess));
}

static bool explain_oversized(const struct search *search, struct kl_oom_reason *reason)
{
    const struct kl_rule_input *input = search->input;
    if (!search->found->is_oversized)
        return false;
    struct kl_tensor_group tensor = kl_failed_tensor(input);
    const char *shape = kl_shape_text(search->arena, &tensor);
    *reason = (struct kl_oom_reason){
        "oversized-request",
        search->asker,
        input->memory->total_bytes
            ? kl_format(search->arena, "that alone is more than the GPU's %s",
                        kl_bytes(input->memory->total_bytes).text)
            : "that alone is more than any GPU has",
        shape ? kl_format(search->arena, "The tensor is %s.", shape) : NULL,
        kl_format(
            search->arena,
            "Check the sizes at %s: a request this large is usually a shape bug, such as an "
            "unintended broadcast of [N, 1] with [N]. If the size is meant, compute the result "
            "in chunks.",
            kl_site_text(search->arena, &search->asker)),
        .first_action = "Check its shape."};
    return true;
}

static bool explain_growth(const struct search *search, struct kl_oom_reason *reason)
{
    const struct kl_oom_growth *growth = &search->found->growth;
    if (!growth->advice)
        return false;
    *reason = (struct kl_oom_reason){
        growth->reason, growth->site,
        kl_format(search->arena, "%s had filled %s", growth->what,
                  search->found->is_capped ? "the memory that PyTorch may reserve" : "the GPU"),
        .advice = growth->advice, .first_action = "Stop keeping them."};
    return true;
}

/* Loaded blocks are a checkpoint, and not data, where they have the sizes of parameters. */
static double checkpoint_bytes(const struct search *search, uint32_t *stack)
{
    const struct kl_moment *moment = search->found->moment;
    struct kl_table sizes = KL_TABLE_OF(uint64_t);
    double bytes = 0;
    for (size_t index = 0; index < moment->tensors.count; index++) {
        const struct kl_held_tensor *tensor = &moment->tensors.item[index];
        for (uint64_t halves = 1; halves <= 4 && tensor->role == KL_PARAMETERS; halves *= 2)
            kl_table_get(&sizes, tensor->bytes * halves / 2);
    }
    for (size_t index = 0; index < moment->tensors.count; index++) {
        const struct kl_held_tensor *tensor = &moment->tensors.item[index];
        if (tensor->role != KL_OTHER_TENSORS || tensor->label ||
            !kl_table_find(&sizes, tensor->bytes) ||
            kl_origin_of(search->input->memory->process->origins, tensor->stack).purpose !=
                KL_FOR_CHECKPOINT)
            continue;
        bytes += (double)tensor->bytes;
        *stack = tensor->stack;
    }
    kl_table_free(&sizes);
    return bytes;
}

static bool explain_checkpoint(const struct search *search, struct kl_oom_reason *reason)
{
    const struct kl_rule_input *input = search->input;
    const struct kl_failed_job *job = &search->found->job;
    uint32_t stack = 0;
    double bytes = checkpoint_bytes(search, &stack);
    if (bytes <= 0 || bytes < CHECKPOINT_SHARE * search->found->limit_bytes)
        return false;
    struct kl_site site = kl_site_of(input->sites, stack);
    const char *where = kl_where(search->arena, &site.place);
    struct kl_oom_fix fix =
        kl_cheapest_fix(input, job, (struct kl_job_change){.drops_checkpoint = true});
    *reason = (struct kl_oom_reason){
        "loaded-checkpoint",
        site,
        .remark =
            kl_format(search->arena, "The checkpoint loaded at %s still held a second copy of %s.",
                      where, bytes_text(search, bytes)),
        .advice = kl_format(search->arena, "%s. Frees %s.%s%s",
                            kl_fix_at(input, KL_LOADS_CHECKPOINT, stack, where),
                            bytes_text(search, bytes), fix.is_found ? " " : "",
                            fix.is_found ? kl_fix_text(input, job, &fix) : ""),
        .first_action = "Free it.",
        .fix = fix};
    return true;
}

static bool explain_loading(const struct search *search, struct kl_oom_reason *reason)
{
    const struct kl_rule_input *input = search->input;
    if (input->run->backward_passes || search->origin.part == KL_IN_OPTIMIZER ||
        !kl_is_set_up(&input->trace->names, search->found->failed_alloc->stack) ||
        reason->site.key != search->asker.key)
        return false;
    reason->name = "model-state";
    reason->advice =
        kl_format(search->arena,
                  "Use less memory, starting at %s: the model or state that it creates "
                  "does not fit, so use bf16/fp16, quantize it or shard it.%s",
                  kl_site_text(search->arena, &search->asker), excess_text(search));
    return true;
}

/* Only on what the trace shows: an optimizer that has not run may have no state at all. */
static bool explain_model_state(const struct search *search, struct kl_oom_reason *reason)
{
    const struct kl_failed_job *job = &search->found->job;
    const struct kl_model_state *state = &job->state;
    bool knows_gradients = search->input->memory->roles.has_labels || state->knows_optimizer;
    double optimizer = state->knows_optimizer ? (double)state->optimizer_bytes : 0;
    double bytes = (double)(state->parameter_bytes + state->gradient_bytes) + optimizer;
    if (!job->is_known || !state->gradient_bytes || !knows_gradients ||
        bytes < USABLE_SHARE * search->found->limit_bytes)
        return false;
    reason->name = "model-state";
    reason->remark = kl_format(search->arena, "The parameters%s need %s, whatever the batch.",
                               optimizer > 0 ? ", gradients and optimizer state" : " and gradients",
                               bytes_text(search, bytes));
    reason->advice = kl_format(
        search->arena, "%s. No batch size helps.",
        kl_fix_at(search->input, KL_SMALLER_MODEL_STATE, search->found->failed_alloc->stack, NULL));
    return true;
}

static bool explain_optimizer(const struct search *search, struct kl_oom_reason *reason)
{
    const struct kl_rule_input *input = search->input;
    const struct kl_oom_case *found = search->found;
    if (search->origin.part != KL_IN_OPTIMIZER || search->origin.purpose != KL_FOR_COMPUTING)
        return false;
    struct kl_oom_fix fix =
        kl_cheapest_fix(input, &found->job, (struct kl_job_change){.fuses_optimizer = true});
    *reason = (struct kl_oom_reason){
        "optimizer-temporaries",
        search->asker,
        .remark = "The optimizer's temporaries are what does not fit: foreach makes them for all "
                  "parameters at once.",
        .advice = fix.is_found
                      ? kl_fix_text(input, &found->job, &fix)
                      : kl_format(search->arena, "%s.%s",
                                  kl_fix_at(input, KL_FUSED_OPTIMIZER, found->failed_alloc->stack,
                                            kl_where(search->arena, &search->asker.place)),
                                  excess_text(search)),
        .first_action = "Fuse the optimizer.",
        .fix = fix};
    return true;
}

static const char *general_advice(const struct search *search, const struct kl_site *site)
{
    const struct kl_failed_job *job = &search->found->job;
    bool is_one = job->batch.leading_size == 1;
    bool may_checkpoint = !job->runs_model || job->layers.count > 1;
    return kl_format(search->arena, "Use less memory, starting at %s: %s%s or bf16/fp16.%s",
                     kl_site_text(search->arena, site),
                     is_one ? "shorter or smaller inputs" : "a smaller batch",
                     may_checkpoint ? ", activation checkpointing" : "", excess_text(search));
}

/* With no backward pass in sight, a graph may be kept for nothing. */
static const char *inference_text(const struct search *search)
{
    const struct kl_failed_job *job = &search->found->job;
    return job->outlook == KL_REST_IS_UNKNOWN && search->origin.part == KL_IN_FORWARD_PASS &&
                   !search->origin.has_backward &&
                   search->found->breakdown->tensors->role_bytes[KL_ACTIVATIONS] >
                       search->found->breakdown->cache.live_bytes / 2
               ? " If this pass does not train, torch.no_grad() keeps no activations at all."
               : "";
}

static void explain_size(const struct search *search, struct kl_oom_reason *reason)
{
    const struct kl_rule_input *input = search->input;
    const struct kl_failed_job *job = &search->found->job;
    const uint64_t *role_bytes = search->found->breakdown->tensors->role_bytes;
    struct kl_large_tensor large = kl_large_tensor_at(input, search->found->moment);
    reason->fix = kl_cheapest_fix(input, job, (struct kl_job_change){0});
    if (large.remark) {
        reason->name = large.reason;
        reason->remark = large.remark;
        reason->site = large.site;
    } else if (role_bytes[KL_ACTIVATIONS] > role_bytes[KL_OTHER_TENSORS]) {
        reason->name = "activations";
    }
    reason->advice = kl_format(search->arena, "%s%s%s%s",
                               reason->fix.is_found ? kl_fix_text(input, job, &reason->fix)
                                                    : general_advice(search, &reason->site),
                               large.remark ? " " : "", large.remark ? large.advice : "",
                               inference_text(search));
}

/* The line that holds the most, unless the request is larger. */
static struct kl_site fullest_site(const struct kl_oom_case *found, struct kl_site asker)
{
    const struct kl_evidence_table *owners = &found->breakdown->table;
    for (size_t index = 0; index < owners->blamed_line_count; index++) {
        const struct kl_blamed_line *line = &owners->blamed_line[index];
        if (line->site.key)
            return line->metrics.item[0].number < (double)found->failed_alloc->bytes ? asker
                                                                                     : line->site;
    }
    return asker;
}

struct kl_oom_reason kl_oom_reason_of(const struct kl_rule_input *input,
                                      const struct kl_oom_case *found, struct kl_site asker)
{
    struct search search = {
        input, found, asker, input->arena,
        kl_origin_of(input->memory->process->origins, found->failed_alloc->stack)};
    struct kl_oom_reason reason = {.site = fullest_site(found, asker)};
    if (!explain_oversized(&search, &reason) && !explain_growth(&search, &reason) &&
        !explain_model_state(&search, &reason) && !explain_checkpoint(&search, &reason) &&
        !explain_loading(&search, &reason) && !explain_optimizer(&search, &reason))
        explain_size(&search, &reason);
    return reason;
}

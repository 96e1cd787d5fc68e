#include "decoder/findings/memory/kept_tensors.h"

#include "decoder/findings/wording.h"

enum {
    LEAST_OUTPUT_BYTES = 1 << 20, /* a smaller tensor is a loss or a metric */
    MOST_STATES = 3,              /* per parameter, as with amsgrad */
};

struct size_count {
    uint64_t bytes;
    double weights;
    double used[KL_MEMORY_ROLES];
};

static struct kl_origin origin_of(const struct kl_rule_input *input, uint32_t stack)
{
    return kl_origin_of(input->memory->process->origins, stack);
}

static const char *line_of(const struct kl_rule_input *input, uint32_t stack)
{
    struct kl_site site = kl_site_of(input->sites, stack);
    return kl_where(input->arena, &site.place);
}

/* The user's line that calls the model, outside any forward() of their own. */
static uint32_t call_of_model(const struct kl_rule_input *input, uint32_t stack)
{
    uint32_t caller = stack;
    for (const struct kl_name *frame = NULL; origin_of(input, caller).part == KL_IN_FORWARD_PASS &&
                                             (frame = kl_frame(&input->trace->names, caller));)
        caller = frame->frame.caller;
    return caller ? caller : stack;
}

/* An output that was detached is from one stack, and a graph from several. */
struct kl_kept_tensors kl_kept_graphs(const struct kl_rule_input *input,
                                      const struct kl_moment *moment)
{
    struct kl_table stacks = KL_STACK_TOTALS;
    struct kl_kept_tensors kept = {0};
    double most = 0;
    for (size_t index = 0; index < moment->tensors.count; index++) {
        const struct kl_held_tensor *tensor = &moment->tensors.item[index];
        if (tensor->role != KL_ACTIVATIONS || tensor->backwards || !tensor->is_superseded)
            continue;
        double bytes = kl_total_for(&stacks, tensor->stack, 0)->value[0] += (double)tensor->bytes;
        kept.bytes += (double)tensor->bytes;
        kept.stack = bytes > most ? tensor->stack : kept.stack;
        most = bytes > most ? bytes : most;
    }
    size_t count = stacks.count;
    kl_table_free(&stacks);
    if (count < 2)
        return (struct kl_kept_tensors){0};
    bool is_trained = origin_of(input, kept.stack).has_backward;
    kept.stack = call_of_model(input, kept.stack);
    const char *where = line_of(input, kept.stack);
    kept.reason = "kept-graphs";
    kept.what =
        kl_format(input->arena, "the autograd graphs of earlier forward passes at %s", where);
    kept.advice =
        is_trained
            ? kl_format(
                  input->arena,
                  "Call backward() on each batch's loss from %s, and not on their sum. If those "
                  "passes only evaluate, run them under torch.no_grad().",
                  where)
            : kl_format(
                  input->arena,
                  "%s. If gradients are needed, call backward() for each batch, and keep only "
                  "loss.item() or .detach().",
                  kl_fix_at(input, KL_UNUSED_GRAPHS, kept.stack, where));
    return kept;
}

static struct kl_kept_tensors gathered(const struct kl_rule_input *input, uint32_t stack,
                                       double bytes, const char *more_advice)
{
    const char *where = line_of(input, call_of_model(input, stack));
    return (struct kl_kept_tensors){
        "gathered-outputs", kl_format(input->arena, "outputs gathered on the GPU at %s", where),
        kl_format(input->arena, "%s.%s", kl_fix_at(input, KL_GATHERED_OUTPUTS, stack, where),
                  more_advice),
        stack, bytes};
}

/* Making a view allocates nothing, so a trace cannot tell a kept view from the kept tensor. */
struct kl_kept_tensors kl_kept_outputs(const struct kl_rule_input *input,
                                       const struct kl_moment *moment, uint32_t stack)
{
    struct kl_origin origin = origin_of(input, stack);
    double bytes = 0;
    double count = 0;
    bool outlives_backward = false;
    for (size_t index = 0; index < moment->tensors.count; index++) {
        const struct kl_held_tensor *tensor = &moment->tensors.item[index];
        if (tensor->stack != stack)
            continue;
        bytes += (double)tensor->bytes;
        count++;
        outlives_backward |= tensor->backwards > 1;
    }
    if (bytes < LEAST_OUTPUT_BYTES * count || !count || origin.part > KL_IN_FORWARD_PASS)
        return (struct kl_kept_tensors){0};
    if (origin.evaluates || (origin.part == KL_IN_FORWARD_PASS && !outlives_backward))
        return gathered(input, stack, bytes,
                        origin.evaluates
                            ? ""
                            : " If only a slice is kept, .clone() it: a view keeps the "
                              "whole tensor.");
    const char *where = line_of(input, call_of_model(input, stack));
    return (struct kl_kept_tensors){
        "kept-tensors", kl_format(input->arena, "tensors kept from %s", where),
        kl_format(
            input->arena,
            "Find what keeps each %s tensor from %s; it may be another line. If that is a "
            "slice or an index of it, .clone() the slice: a view keeps the whole tensor, even "
            "after .detach(). Otherwise keep its .cpu() or .item().",
            kl_bytes_clamped(bytes / count).text, where),
        stack, bytes};
}

struct kl_kept_tensors kl_joined_outputs(const struct kl_rule_input *input, uint32_t stack,
                                         double bytes)
{
    return gathered(input, stack, bytes, "");
}

/* A snapshot may have no stack for what is older than its history, parameters included. */
double kl_bounded_share(const struct kl_rule_input *input, const struct kl_moment *moment,
                        uint64_t site_key)
{
    struct kl_table sizes = KL_TABLE_OF(struct size_count);
    double held = 0;
    double bounded = 0;
    for (size_t index = 0; index < moment->tensors.count; index++) {
        const struct kl_held_tensor *tensor = &moment->tensors.item[index];
        if (tensor->role == KL_PARAMETERS || (tensor->role == KL_OTHER_TENSORS && !tensor->stack))
            ((struct size_count *)kl_table_get(&sizes, tensor->bytes))->weights++;
    }
    for (size_t index = 0; index < moment->tensors.count; index++) {
        const struct kl_held_tensor *tensor = &moment->tensors.item[index];
        bool is_state = tensor->role == KL_OPTIMIZER_STATE;
        if (tensor->role == KL_PARAMETERS || tensor->role == KL_TEMPORARIES ||
            tensor->role == KL_ACTIVATIONS ||
            (tensor->role == KL_OTHER_TENSORS && !tensor->stack) ||
            kl_site_of(input->sites, tensor->stack).key != site_key)
            continue;
        struct size_count *size = kl_table_get(&sizes, tensor->bytes);
        held += (double)tensor->bytes;
        if ((is_state || tensor->role == KL_GRADIENTS) &&
            ++size->used[tensor->role] <= size->weights * (is_state ? MOST_STATES : 1))
            bounded += (double)tensor->bytes;
    }
    kl_table_free(&sizes);
    return held > 0 ? bounded / held : 0;
}

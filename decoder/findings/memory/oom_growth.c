#include "decoder/findings/memory/oom_growth.h"

#include "decoder/findings/memory/kept_tensors.h"
#include "decoder/findings/memory/memory_rule.h"

/* Of the live bytes, for growth that no other rule has warned of. */
#define LEAST_SHARE 0.25

enum {
    LEAST_JOINS = 3
};

/* A stack's latest tensors, for as long as each was larger than the one before and replaced it. */
struct series {
    uint64_t stack;
    const struct kl_program_tensor *latest;
    unsigned joins;
};

static struct kl_kept_tensors find_joined_outputs(const struct kl_rule_input *input,
                                                  const struct kl_program *program)
{
    struct kl_table stacks = KL_TABLE_OF(struct series);
    struct kl_kept_tensors kept = {0};
    for (size_t index = 0; index < program->tensors.count; index++) {
        const struct kl_program_tensor *tensor = &program->tensors.item[index];
        if (tensor->origin.part != KL_OUTSIDE_PASSES || tensor->origin.purpose || !tensor->stack)
            continue;
        struct series *series = kl_table_get(&stacks, tensor->stack);
        const struct kl_program_tensor *before = series->latest;
        /* One line may join the small labels too. */
        if (before && tensor->bytes < before->bytes / 2 && kl_is_live_at(before, tensor->born))
            continue;
        bool joins = before && tensor->bytes > before->bytes &&
                     kl_is_live_at(before, tensor->born) &&
                     (before->freed != KL_NEVER || index + 1 == program->tensors.count);
        *series = (struct series){tensor->stack, tensor, joins ? series->joins + 1 : 0};
        double bytes = (double)tensor->bytes +
                       (joins && before->freed == KL_NEVER ? (double)before->bytes : 0);
        if (series->joins >= LEAST_JOINS && tensor->freed == KL_NEVER && bytes > kept.bytes)
            kept = (struct kl_kept_tensors){.stack = tensor->stack, .bytes = bytes};
    }
    kl_table_free(&stacks);
    return kept.bytes > 0 ? kl_joined_outputs(input, kept.stack, kept.bytes) : kept;
}

static struct kl_oom_growth growth_of(const struct kl_rule_input *input,
                                      struct kl_kept_tensors kept)
{
    return (struct kl_oom_growth){kept.reason, kept.what, kept.advice,
                                  kl_site_of(input->sites, kept.stack), kept.bytes};
}

struct kl_oom_growth kl_growth_at_failure(const struct kl_rule_input *input,
                                          const struct kl_failed_job *job,
                                          const struct kl_moment *failure)
{
    const struct kl_finding *leak = kl_warning_of(input, "leak");
    const struct kl_finding *warning = leak ? leak : kl_warning_of(input, "gc-cycles");
    double least = LEAST_SHARE * (double)failure->usage.live_bytes;
    struct kl_kept_tensors kept = kl_kept_graphs(input, failure);
    if (kept.bytes < least && job->is_known)
        kept = find_joined_outputs(input, &job->program);
    if (kept.reason && kept.bytes >= least && kept.bytes >= kl_growth_found(input) / 2) {
        struct kl_oom_growth growth = growth_of(input, kept);
        const char *leak_reason = leak ? kl_metric_of(&leak->metrics, "reason")->text : NULL;
        if (leak_reason && strcmp(leak_reason, kept.reason) == 0)
            growth.advice = leak->advice;
        return growth;
    }
    if (!warning)
        return (struct kl_oom_growth){0};
    const char *reason = leak ? kl_metric_of(&leak->metrics, "reason")->text : "gc-cycles";
    return (struct kl_oom_growth){reason ? reason : "leak",
                                  kl_format(input->arena, "memory that keeps growing at %s",
                                            kl_site_text(input->arena, &warning->site)),
                                  warning->advice, warning->site, kl_growth_found(input)};
}

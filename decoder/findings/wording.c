#include "decoder/findings/wording.h"

#define LEAST_LINE_SHARE 0.01

const char *kl_site_text(struct kl_arena *arena, const struct kl_site *site)
{
    const char *where = kl_where(arena, &site->place);
    if (site->backward_node && site->forward.line)
        return kl_format(arena, "%s (%s of %s)", where, site->backward_node,
                         kl_where(arena, &site->forward));
    if (site->backward_node)
        return kl_format(arena, "%s (%s)", where, site->backward_node);
    if (site->inside.file)
        return kl_format(arena, "%s (in %s)", where, kl_where(arena, &site->inside));
    return where;
}

const char *kl_after_step(struct kl_arena *arena, uint64_t step)
{
    return step ? kl_format(arena, " after step %s", kl_number((double)step).text) : "";
}

const char *kl_holding_text(const struct kl_rule_input *input, double bytes, double count,
                            const char *noun)
{
    return kl_format(input->arena, "%s %s%s (%s)", kl_number(count).text, noun,
                     kl_plural((uint64_t)count), kl_bytes_clamped(bytes).text);
}

size_t kl_shown_count(const struct kl_lines *lines)
{
    size_t count = lines->count != 0;
    while (count < lines->count && count < KL_MAX_BLAMED_LINES &&
           lines->line[count].value[0] >= LEAST_LINE_SHARE * lines->total[0])
        count++;
    return count;
}

const char *kl_times_text(struct kl_arena *arena, double count)
{
    return count == 1 ? "once" : kl_format(arena, "%s times", kl_number(count).text);
}

const char *kl_why_unsampled(const struct kl_rule_input *input)
{
    const char *why = kl_fact(&input->trace->names, KL_FACT_STACK_SAMPLES);
    return why ? kl_format(input->arena, "stacks were not sampled (%s)", why)
               : KL_LACKS_CPU_RECORDS;
}

const char *const kl_phase_names[KL_PHASE_KINDS] = {
    "other",   "startup",  "teardown",   "train",    "serve", "loop",
    "compile", "autotune", "checkpoint", "evaluate", "idle",
};

bool kl_uses_framework(const struct kl_rule_input *input, const char *framework)
{
    if (strcmp(framework, KL_PYTORCH) == 0)
        return kl_ran_pytorch(input->trace);
    return strcmp(framework, KL_CUDA) == 0 ||
           kl_any_file_means(&input->trace->names, KL_FRAMEWORK_CODE, framework);
}

static const char *framework_at(const struct kl_rule_input *input, enum kl_meaning meaning,
                                uint32_t stack)
{
    const struct kl_names *names = &input->trace->names;
    const struct kl_framework_row *row = NULL;
    for (const struct kl_name *frame = NULL; (frame = kl_frame(names, stack));
         stack = frame->frame.caller) {
        row = kl_file_means(kl_string(names, frame->frame.file), KL_FRAMEWORK_CODE);
        if (row && kl_has_fix(meaning, row->framework))
            return row->framework;
    }
    if (kl_ran_pytorch(input->trace))
        return KL_PYTORCH;
    row = kl_any_file_means(names, KL_FRAMEWORK_CODE, NULL);
    return row ? row->framework : KL_CUDA;
}

const char *kl_fix_at(const struct kl_rule_input *input, enum kl_meaning meaning, uint32_t stack,
                      const char *where)
{
    if (input->trace->source.is_of_rocm && kl_has_fix(meaning, KL_ROCM))
        return kl_fix_of(input->arena, NULL, meaning, KL_ROCM, where);
    return kl_fix_of(input->arena, kl_stack_means(&input->trace->names, stack, meaning), meaning,
                     framework_at(input, meaning, stack), where);
}

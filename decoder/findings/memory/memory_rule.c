#include "decoder/findings/memory/memory_rule.h"

#include <math.h>

#include "decoder/replay/whatif.h"

enum {
    /* An error handler may launch a few kernels on its way out. */
    CARRIED_ON_LAUNCHES = 64
};

/* A snapshot is often dumped by the handler itself, which allocates nothing. */
bool kl_worked_on(const struct kl_rule_input *input, const struct kl_failed_alloc *failed_alloc)
{
    uint64_t work = kl_all_launches(&input->run->counts) - failed_alloc->launches_before;
    uint64_t allocs = input->run->counts.tensor_allocs - failed_alloc->allocs_before;
    return input->run->optimizer_steps != failed_alloc->steps_before ||
           work >= CARRIED_ON_LAUNCHES ||
           allocs >= (kl_has(input->trace, KL_DRIVER_CALLS) ? CARRIED_ON_LAUNCHES : 1);
}

bool kl_ended_at(const struct kl_rule_input *input, const struct kl_failed_alloc *failed_alloc)
{
    return failed_alloc->happened && input->trace->exit_status != 0 &&
           !input->trace->closes_early && !kl_worked_on(input, failed_alloc);
}

double kl_cap_bytes(const struct kl_rule_input *input)
{
    double fraction = input->memory->memory_fraction > 0
                          ? input->memory->memory_fraction
                          : input->memory->process->conf.memory_fraction;
    if (input->limit_bytes)
        return (double)input->limit_bytes;
    return fraction > 0 && fraction < 1 && input->memory->total_bytes
               ? floor(fraction * (double)input->memory->total_bytes)
               : INFINITY;
}

bool kl_uses_cache(const struct kl_rule_input *input)
{
    return input->memory->cache.has_sequence || kl_has(input->trace, KL_FINAL_SEGMENTS);
}

bool kl_sees_cache(const struct kl_rule_input *input)
{
    const struct kl_cache *cache = &input->memory->cache;
    return kl_uses_cache(input) && !cache->reports_only && cache->peak_reserved_bytes;
}

bool kl_has_only_last_state(const struct kl_rule_input *input)
{
    return kl_has(input->trace, KL_FINAL_SEGMENTS) && !input->memory->script.requests;
}

struct kl_check kl_cache_check(const struct kl_rule_input *input, bool found)
{
    const struct kl_trace *trace = input->trace;
    const struct kl_cache *cache = &input->memory->cache;
    bool has_pytorch = kl_ran_pytorch(trace);
    if (cache->was_ever_invalid && (has_pytorch || cache->has_sequence))
        return kl_partial_check(input, kl_has(trace, KL_FINAL_SEGMENTS)
                                           ? "the file's events contradict its segments; dump the "
                                             "snapshot while memory history is on"
                                           : KL_MISSING_EVENTS);
    if (kl_bypasses_cache(&trace->names) || cache->reports_only || kl_has_only_last_state(input))
        return (struct kl_check){KL_UNAVAILABLE, kl_why_no_replay(input->trace, input->memory)};
    if (!kl_uses_cache(input))
        return (struct kl_check){KL_NOTHING_TO_CHECK,
                                 "the job did not use PyTorch's caching allocator"};
    return (struct kl_check){found ? KL_FOUND : KL_CLEAN, ""};
}

bool kl_oom_was_of(const struct kl_rule_input *input, const char *cause)
{
    const struct kl_finding *oom = kl_warning_of(input, "oom");
    const char *found = oom ? kl_metric_of(&oom->metrics, "cause")->text : NULL;
    return found && strcmp(found, cause) == 0;
}

bool kl_has_memory_warning(const struct kl_rule_input *input)
{
    for (const struct kl_rule *rule = kl_rules; rule < kl_rules + KL_RULE_COUNT; rule++) {
        if (rule->area == KL_ABOUT_MEMORY && kl_warning_of(input, rule->name))
            return true;
    }
    return false;
}

double kl_growth_found(const struct kl_rule_input *input)
{
    static const char *const rules[] = {"leak", "gc-cycles"};
    double bytes = 0;
    for (size_t index = 0; index < KL_COUNT(rules); index++) {
        const struct kl_finding *found = kl_warning_of(input, rules[index]);
        bytes += found ? kl_metric_of(&found->metrics, "gain_bytes")->number : 0;
    }
    return bytes;
}

void kl_add_segment_creators(const struct kl_rule_input *input, const struct kl_moment *moment,
                             enum kl_segment_choice choice, struct kl_evidence_table *table)
{
    struct kl_lines creators = kl_creators_at(moment, choice, input->sites);
    table->blamed_line_caption = "Lines that created the segments";
    for (size_t index = 0; index < kl_shown_count(&creators); index++) {
        const double *value = creators.line[index].value;
        struct kl_metrics *metrics =
            kl_add_blamed_line(table, creators.line[index].site,
                               kl_format(input->arena, "%s reserved, %s of it unallocated",
                                         kl_bytes((uint64_t)value[KL_OWNER_BYTES]).text,
                                         kl_bytes((uint64_t)value[KL_OWNER_RANK_BYTES]).text));
        kl_add_number(metrics, "reserved_bytes", value[KL_OWNER_BYTES]);
        kl_add_number(metrics, "free_bytes", value[KL_OWNER_RANK_BYTES]);
    }
}

const char *kl_pending_advice(const struct kl_rule_input *input, const struct kl_site *site)
{
    return kl_format(input->arena,
                     "Keep the CPU from running far ahead: before %s, wait on an event from one or "
                     "two iterations earlier, or replace record_stream() with a wait_stream() "
                     "before the tensor is freed",
                     kl_site_text(input->arena, site));
}

bool kl_is_set_up(const struct kl_names *names, uint32_t stack)
{
    if (kl_stack_means(names, stack, KL_MODEL_SET_UP))
        return true;
    /* One constructor within another is a module that builds its layers. */
    unsigned constructors = 0;
    for (const struct kl_name *frame = NULL; (frame = kl_frame(names, stack));
         stack = frame->frame.caller)
        constructors +=
            kl_frame_means(NULL, kl_string(names, frame->frame.function), KL_CONSTRUCTOR) != NULL;
    return constructors > 1;
}

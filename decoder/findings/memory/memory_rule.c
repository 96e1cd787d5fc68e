#include "decoder/findings/memory/memory_rule.h"

#include <math.h>

#include "decoder/replay/whatif.h"

#define LEAST_LINE_SHARE 0.01

enum {
    /* An error handler may launch a few kernels on its way out. */
    CARRIED_ON_LAUNCHES = 64
};

bool kl_persists(const struct kl_model *model, int64_t latest_ns)
{
    const struct kl_steady *steady = &model->steady;
    int64_t end_ns = steady->is_shed ? steady->kept_until_ns : model->last_work_ns;
    return 2 * (end_ns - latest_ns) <= steady->steady_ns + steady->shed_ns;
}

/* A snapshot is often dumped by the handler itself, which allocates nothing. */
bool kl_worked_on(const struct kl_model *model, const struct kl_failed_alloc *failed_alloc)
{
    uint64_t work = kl_all_launches(&model->counts) - failed_alloc->launches_before;
    uint64_t allocs = model->counts.tensor_allocs - failed_alloc->allocs_before;
    return model->steady.steps != failed_alloc->steps_before || work >= CARRIED_ON_LAUNCHES ||
           allocs >= (model->trace->snapshot ? 1 : CARRIED_ON_LAUNCHES);
}

bool kl_ended_at(const struct kl_model *model, const struct kl_failed_alloc *failed_alloc)
{
    return failed_alloc->happened && model->trace->exit_status != 0 &&
           !model->trace->closes_early && !kl_worked_on(model, failed_alloc);
}

double kl_cap_bytes(const struct kl_rule_input *input)
{
    const struct kl_device_model *device = input->device;
    double fraction =
        device->memory_fraction > 0 ? device->memory_fraction : input->model->conf.memory_fraction;
    if (input->limit_bytes)
        return (double)input->limit_bytes;
    return fraction > 0 && fraction < 1 && device->total_bytes
               ? floor(fraction * (double)device->total_bytes)
               : INFINITY;
}

bool kl_uses_cache(const struct kl_rule_input *input)
{
    return input->device->cache.has_sequence || input->model->trace->snapshot;
}

bool kl_sees_cache(const struct kl_rule_input *input)
{
    const struct kl_cache *cache = &input->device->cache;
    return kl_uses_cache(input) && !cache->reports_only && cache->peak_reserved_bytes;
}

bool kl_has_only_last_state(const struct kl_rule_input *input)
{
    return input->model->trace->snapshot && !input->device->script.requests;
}

struct kl_check kl_cache_check(const struct kl_rule_input *input, bool found)
{
    const struct kl_trace *trace = input->model->trace;
    const struct kl_cache *cache = &input->device->cache;
    bool has_pytorch = trace->snapshot || kl_fact(&trace->names, KL_FACT_ALLOCATOR_ROUTE);
    if (cache->was_ever_invalid && (has_pytorch || cache->has_sequence))
        return kl_partial_check(input, trace->snapshot
                                           ? "the snapshot's events contradict its segments; "
                                             "dump it while history is being recorded"
                                           : KL_MISSING_EVENTS);
    if (kl_bypasses_cache(&trace->names) || cache->reports_only || kl_has_only_last_state(input))
        return (struct kl_check){KL_UNAVAILABLE, kl_against_replay(input->model, input->device)};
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

size_t kl_shown_count(const struct kl_lines *lines)
{
    size_t count = lines->count != 0;
    while (count < lines->count && count < KL_MAX_BLAMED_LINES &&
           lines->line[count].value[0] >= LEAST_LINE_SHARE * lines->total[0])
        count++;
    return count;
}

const char *kl_holding_text(const struct kl_rule_input *input, double bytes, double blocks)
{
    return kl_format(input->arena, "%s in %s block%s", kl_bytes_clamped(bytes).text,
                     kl_number(blocks).text, kl_plural((uint64_t)blocks));
}

void kl_add_segment_creators(const struct kl_rule_input *input, const struct kl_moment *moment,
                             enum kl_segment_choice choice, struct kl_evidence_table *table)
{
    struct kl_lines creators = kl_creators_at(moment, choice, input->sites);
    table->blamed_line_caption = "The segments were made for";
    for (size_t index = 0; index < kl_shown_count(&creators); index++) {
        const double *value = creators.line[index].value;
        struct kl_metrics *metrics =
            kl_add_blamed_line(table, creators.line[index].site,
                               kl_format(input->arena, "%s, of which %s is free",
                                         kl_bytes((uint64_t)value[KL_OWNER_BYTES]).text,
                                         kl_bytes((uint64_t)value[KL_OWNER_RANK_BYTES]).text));
        kl_add_number(metrics, "reserved_bytes", value[KL_OWNER_BYTES]);
        kl_add_number(metrics, "free_bytes", value[KL_OWNER_RANK_BYTES]);
    }
}

const char *kl_pending_advice(const struct kl_rule_input *input, const struct kl_site *site)
{
    return kl_format(
        input->arena,
        "Limit the work in flight: wait on an event from an iteration or two back before "
        "%s, or replace record_stream() with wait_stream() before the free",
        kl_site_text(input->arena, site));
}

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

bool kl_is_set_up(const struct kl_names *names, uint32_t stack)
{
    static const char *const functions[] = {"_apply",          "load",         "load_state_dict",
                                            "from_pretrained", "load_weights", "load_model",
                                            "_init_group"};
    unsigned constructors = 0;
    for (const struct kl_name *frame = NULL; (frame = kl_frame(names, stack));
         stack = frame->frame.caller) {
        const char *function = kl_string(names, frame->frame.function);
        if (function && strcmp(function, "__init__") == 0) {
            /* A layer of PyTorch's, or a module that another builds. */
            const char *file = kl_string(names, frame->frame.file);
            if (constructors++ || (file && strstr(file, "torch/nn/")))
                return true;
        }
        if (kl_is_among(function, functions, KL_COUNT(functions)))
            return true;
    }
    return false;
}

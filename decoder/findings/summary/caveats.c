#include "decoder/findings/summary/caveats.h"

#include <stdlib.h>

enum {
    MAX_NOTES = 32
};

static void add_note(struct kl_summary *summary, const char *note)
{
    if (summary->note_count < MAX_NOTES)
        summary->note[summary->note_count++] = note;
}

void kl_note_limit(struct kl_summary *summary, const struct kl_rule_input *input)
{
    bool is_over =
        input->limit_bytes && input->memory->cache.peak_reserved_bytes > input->limit_bytes;
    const struct kl_whatif *whatif = is_over ? kl_whatif_of(input) : NULL;
    if (whatif)
        add_note(
            summary,
            kl_format(input->arena,
                      "GPU %u reserved more than the limit given. Under that limit, the job %s; "
                      "`kernalin whatif` says more.",
                      input->device_index,
                      whatif->control.fails_anew ? "runs out of memory"
                                                 : "fits after allocation retries"));
}

void kl_note_missing_module(struct kl_summary *summary, const struct kl_rule_input *input)
{
    if (input->sites->missing_module)
        add_note(summary, kl_format(input->arena,
                                    "%s is not here, or has been rebuilt, so its lines are "
                                    "unknown. Give a folder with that build of it to --symbols.",
                                    input->sites->missing_module));
}

static void note_damage(struct kl_summary *summary, const struct kl_trace *trace,
                        struct kl_arena *arena)
{
    kl_sentences damage = {0};
    kl_describe_damage(trace, arena, &damage);
    for (size_t index = 0; index < damage.count; index++)
        add_note(summary, damage.item[index]);
    free((void *)damage.item);
    if (trace->source.if_no_gpu_work && !summary->run.counts.activities && !trace->end_is_damaged)
        add_note(summary, trace->source.if_no_gpu_work);
}

static void note_losses(struct kl_summary *summary, const struct kl_trace *trace,
                        struct kl_arena *arena)
{
    static const char *const consequences[KL_LOSS_CAUSES] = {
        [KL_LOSS_CALLS] = "launches and other calls were dropped because the recorder fell behind",
        [KL_LOSS_ALLOCATOR] = "allocator events are missing, so memory is unknown from then on",
        [KL_LOSS_DRIVER_MEMORY] = "driver allocations and frees were dropped",
        [KL_LOSS_NAMES] =
            "stacks and names did not fit in the trace, so some of their lines are unknown",
        [KL_LOSS_UNKNOWN_ABI] =
            "driver functions are newer than this version and were not recorded",
    };
    for (unsigned cause = 0; cause < KL_LOSS_CAUSES; cause++) {
        summary->coverage.lost[cause] = trace->lost[cause];
        summary->coverage.lost_events += cause <= KL_LOSS_DRIVER_MEMORY ? trace->lost[cause] : 0;
        if (trace->lost[cause] && !trace->has_header)
            add_note(summary,
                     "The file has more distinct stacks than are kept, so some lines are unknown.");
        else if (trace->lost[cause])
            add_note(summary,
                     kl_format(arena, "From %s on, %s %s.",
                               kl_time((double)trace->first_loss_ns[cause]).text,
                               kl_number((double)trace->lost[cause]).text, consequences[cause]));
    }
}

static void note_shedding(struct kl_summary *summary, struct kl_arena *arena)
{
    const struct kl_recorder_cost *recorder_cost = &summary->run.recorder_cost;
    double shed_ns = kl_shedding_ns(recorder_cost);
    if (shed_ns <= 0)
        return;
    uint64_t launches = summary->run.counts.shed_launches;
    add_note(
        summary,
        kl_format(
            arena,
            "To stay within KERNALIN_BUDGET=%g, the lines of launches and small tensors were not "
            "recorded for %s of the run%s. Times are from the rest of the run; memory is exact.",
            100 * recorder_cost->budget_share,
            kl_percent(shed_ns / (shed_ns + recorder_cost->shed_ns[KL_SHED_NOTHING])).text,
            launches ? kl_format(arena, ", and %s launches were only counted",
                                 kl_number((double)launches).text)
                     : ""));
}

static void take_facts(struct kl_summary *summary, const struct kl_names *names,
                       struct kl_arena *arena)
{
    for (unsigned key = 0; key < KL_FACT_KEYS; key++)
        summary->fact[key] = kl_keep(arena, kl_fact(names, key));
    for (size_t id = 0; id < names->capacity; id++) {
        const struct kl_name *name = kl_name(names, id, KL_NAME_FACT);
        const char *text = name ? kl_string(names, name->fact.text) : NULL;
        if (text && name->fact.key == KL_FACT_NOTE)
            add_note(summary, kl_format(arena, "The recorder noted: %s.", text));
    }
}

void kl_take_notes(struct kl_summary *summary, const struct kl_trace *trace, struct kl_arena *arena)
{
    summary->note = kl_arena_new(arena, MAX_NOTES * sizeof *summary->note);
    note_damage(summary, trace, arena);
    note_losses(summary, trace, arena);
    note_shedding(summary, arena);
    take_facts(summary, &trace->names, arena);
}

#include "decoder/findings/summary/caveats.h"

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
        input->limit_bytes && input->device->cache.peak_reserved_bytes > input->limit_bytes;
    const struct kl_whatif *whatif = is_over ? kl_whatif_of(input) : NULL;
    if (whatif)
        add_note(summary,
                 kl_format(input->arena,
                           "GPU %u reserved more than the limit given. Under it, the job %s; "
                           "`kernalin whatif` says more.",
                           input->device_index,
                           whatif->control.fails_anew ? "runs out of memory"
                                                      : "flushes its cache and fits"));
}

static void note_profile(struct kl_summary *summary, const struct kl_trace *trace,
                         struct kl_arena *arena)
{
    if (trace->staging_damaged)
        add_note(summary, "The profile is cut off, and was read as far as it goes. Steps that lack "
                          "their GPU work are left out.");
    if (trace->unreadable_chunks)
        add_note(summary,
                 kl_format(arena, "The profile is not valid JSON in %s place%s; the rest was read.",
                           kl_number((double)trace->unreadable_chunks).text,
                           kl_plural(trace->unreadable_chunks)));
    if (!summary->counts.activities && !trace->staging_damaged)
        add_note(summary, "The profile has no GPU work; profile with ProfilerActivity.CUDA.");
}

static void note_damage(struct kl_summary *summary, const struct kl_trace *trace,
                        struct kl_arena *arena)
{
    if (!trace->has_header && !trace->snapshot)
        add_note(summary,
                 "The file's header is damaged: its process and its last events are unknown.");
    if (trace->header_was_mended)
        add_note(summary, "The file's header is damaged, but nothing was lost by it.");
    if (trace->unreadable_chunks)
        add_note(summary, kl_format(arena, "%s chunk%s %s; the rest was read.",
                                    kl_number((double)trace->unreadable_chunks).text,
                                    trace->unreadable_chunks == 1 ? " was" : "s were",
                                    trace->ending == KL_STILL_RUNNING
                                        ? "damaged, or overwritten while being read"
                                        : "damaged or cut off"));
    if (trace->staging_damaged)
        add_note(summary,
                 "Some of the file's last events are damaged or cut off; the rest was read.");
    if (trace->recorder_stopped)
        add_note(summary, "Recording stopped early, as the job's stderr says; the job went on.");
    if (trace->ending == KL_ENDED_KILLED && trace->identity.durability == KL_DURABLE_ON_FLUSH)
        add_note(summary,
                 "Events were staged in memory, so the last quarter second may be missing.");
}

static void note_losses(struct kl_summary *summary, const struct kl_trace *trace,
                        struct kl_arena *arena)
{
    static const char *const consequences[KL_LOSS_CAUSES] = {
        [KL_LOSS_CALLS] = "launches and other calls were dropped because the recorder fell behind",
        [KL_LOSS_ALLOCATOR] = "allocator events are missing, so memory is unknown from then on",
        [KL_LOSS_DRIVER_MEMORY] = "driver allocations and frees were dropped",
        [KL_LOSS_NAMES] = "stacks and names did not fit in the trace, so their lines are unknown",
        [KL_LOSS_UNKNOWN_ABI] =
            "driver functions are newer than this version and were not recorded",
    };
    for (unsigned cause = 0; cause < KL_LOSS_CAUSES; cause++) {
        summary->lost[cause] = trace->lost[cause];
        summary->lost_events += cause <= KL_LOSS_DRIVER_MEMORY ? trace->lost[cause] : 0;
        if (trace->lost[cause] && !trace->reader)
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
    const struct kl_recorder_cost *recorder_cost = &summary->recorder_cost;
    double shed_ns = kl_shedding_ns(recorder_cost);
    if (shed_ns <= 0)
        return;
    uint64_t launches = summary->counts.shed_launches;
    add_note(
        summary,
        kl_format(arena,
                  "A budget of %g%% shed the lines of launches and small tensors for %s of the "
                  "run%s. Times are from the rest; memory is exact.",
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
    (trace->profile ? note_profile : note_damage)(summary, trace, arena);
    note_losses(summary, trace, arena);
    note_shedding(summary, arena);
    take_facts(summary, &trace->names, arena);
}

#include "decoder/findings/summary.h"

#include <math.h>

#include "decoder/findings/common.h"
#include "decoder/findings/settings.h"

enum {
    MAX_NOTES = 32
};

static double known(uint64_t value)
{
    return value ? (double)value : NAN;
}

/* Without PyTorch's allocator, what the driver was asked for is all there is. */
static void summarize_peaks(const struct kl_inquiry *inquiry, struct kl_device_summary *out)
{
    const struct kl_model *model = inquiry->model;
    const struct kl_cache *cache = &inquiry->device->cache;
    const char *route = kl_fact(&model->trace->names, KL_FACT_ALLOCATOR_ROUTE);
    bool uses_pools = model->driver_memory.uses_pools[out->index];
    out->peak_driver_bytes =
        model->driver_memory_has_gap || model->trace->snapshot || model->trace->profile
            ? NAN
            : (double)model->driver_memory.peak_bytes[out->index];
    out->peak_requested_bytes = NAN;
    out->peak_allocated_bytes = NAN;
    out->peak_reserved_bytes = NAN;
    if (kl_has_only_last_state(inquiry))
        return;
    if (!kl_uses_cache(inquiry) && (!route || kl_bypasses_cache(&model->trace->names))) {
        out->peak_requested_bytes = out->peak_driver_bytes;
        out->peak_reserved_bytes = uses_pools ? NAN : out->peak_driver_bytes;
    } else if (!cache->was_ever_invalid) {
        out->peak_requested_bytes = cache->reports_only ? NAN : (double)cache->peak_live_bytes;
        out->peak_allocated_bytes = (double)cache->peak_allocated_bytes;
        out->peak_reserved_bytes = (double)cache->peak_reserved_bytes;
    }
}

static const struct kl_account *account_if_whole(const struct kl_inquiry *inquiry,
                                                 const struct kl_moment *moment, const char *name,
                                                 const char *caption)
{
    return moment && moment->ordinal && moment->is_whole
               ? kl_account_at(inquiry, moment, name, caption)
               : NULL;
}

static const struct kl_account *account_of(const struct kl_inquiry *inquiry)
{
    const struct kl_model *model = inquiry->model;
    const struct kl_moment *moment = inquiry->device->cache.moment;
    const struct kl_moment *failure = kl_refusal_moment(inquiry->device);
    bool has_peak = !kl_has_only_last_state(inquiry);
    bool is_free = model->when.kind == KL_WHEN_IT_MATTERS;
    if (model->when.kind == KL_WHEN_OOM ||
        (is_free && failure && kl_ended_at(model, &inquiry->device->refusal)))
        return account_if_whole(inquiry, failure, "oom", "At the failure");
    if (model->when.kind == KL_WHEN_END || (is_free && !has_peak))
        return account_if_whole(inquiry, &moment[KL_AT_END], "end", "At the end");
    if (model->when.kind == KL_WHEN_STEP)
        return account_if_whole(inquiry, &moment[KL_AT_CHOICE], "step",
                                kl_format(inquiry->arena, "As optimizer step %s begins",
                                          kl_number((double)model->when.step).text));
    if (model->when.kind == KL_WHEN_TIME)
        return account_if_whole(inquiry,
                                model->when.ns < model->first_ns && model->trace->wrapped
                                    ? NULL
                                    : &moment[KL_AT_CHOICE],
                                "time", "At the time given");
    return account_if_whole(inquiry, has_peak ? &moment[KL_AT_PEAK] : NULL, "peak", "At the peak");
}

/* An estimate is given only where something bounds it. */
static void summarize_span(const struct kl_inquiry *inquiry, struct kl_device_summary *out)
{
    const struct kl_timeline *timeline = &inquiry->device->timeline;
    const struct kl_time_view *view = inquiry->time;
    out->is_exact = !timeline->has_estimates;
    bool is_known = out->time && kl_shedding_ns(&inquiry->model->tracing) <= 0 &&
                    (out->is_exact || view->basis >= KL_BASIS_COUNTERS);
    double rebuilt_ns = 0;
    for (unsigned part = 0; part < KL_BUSY_PARTS; part++)
        rebuilt_ns += view->book->part_ns[part];
    out->span_ns = is_known ? (double)(timeline->last_end_ns - timeline->first_start_ns) : NAN;
    out->busy_ns = is_known ? fmin(round(timeline->busy_ns + (view->busy_scale - 1) * rebuilt_ns),
                                   out->span_ns)
                            : NAN;
}

/* The GPU's own steps, where they are known: those of the device that has most. */
static void take_steps(struct kl_summary *summary, const struct kl_inquiry *inquiry,
                       const struct kl_time_account *time, double *most_steps)
{
    if (!time || !time->pace.stepped || time->steps <= *most_steps)
        return;
    *most_steps = time->steps;
    if (!inquiry->model->steady.steps) {
        summary->step_source = "launch-pattern";
        summary->steps = summary->steady_steps = (uint64_t)time->steps;
    } else if (inquiry->time->basis < KL_BASIS_TIMED || inquiry->model->trace->profile) {
        return;
    }
    summary->median_step_ns = time->median_step_ns;
    summary->p95_step_ns = time->p95_step_ns;
}

static void summarize_device(const struct kl_inquiry *inquiry, struct kl_device_summary *out)
{
    const struct kl_names *names = &inquiry->model->trace->names;
    const struct kl_device_model *device = inquiry->device;
    const struct kl_device *card = kl_device(names, inquiry->device_index);
    *out = (struct kl_device_summary){
        .index = inquiry->device_index,
        .name = card ? kl_keep(inquiry->arena, kl_string(names, card->name)) : NULL,
        .uuid = card ? kl_keep(inquiry->arena, kl_string(names, card->uuid)) : NULL,
        .total_bytes = known(card ? card->total_bytes : 0),
        .peak_process_bytes = known(device->peak_process_bytes),
        .memory_fraction = device->memory_fraction > 0 ? device->memory_fraction : NAN,
        .busy_share = inquiry->time->busy_share,
        .time = kl_time_account_of(inquiry),
        .retries = inquiry->model->trace->profile ? NAN : (double)device->cache.retries,
        .refusals = inquiry->model->trace->profile ? NAN : (double)device->cache.failures,
        .account = inquiry->model->trace->profile ? NULL : account_of(inquiry),
        .shapes = inquiry->shapes,
        .pulse_ns = device->counters.pulse_ns[KL_PULSE_SM],
    };
    for (unsigned share = 0; share < KL_PULSE_SHARES; share++)
        out->pulse_share[share] =
            device->counters.pulse_busy_ns[share] / device->counters.pulse_ns[share];
    summarize_peaks(inquiry, out);
    summarize_span(inquiry, out);
}

static void add_note(struct kl_summary *summary, const char *note)
{
    if (summary->note_count < MAX_NOTES)
        summary->note[summary->note_count++] = note;
}

static void note_limit(struct kl_summary *summary, const struct kl_inquiry *inquiry)
{
    bool is_over =
        inquiry->limit_bytes && inquiry->device->cache.peak_reserved_bytes > inquiry->limit_bytes;
    const struct kl_whatif *whatif = is_over ? kl_whatif_of(inquiry) : NULL;
    if (whatif)
        add_note(summary,
                 kl_format(inquiry->arena,
                           "GPU %u reserved more than the limit given. Under it, the job %s; "
                           "`kernalin whatif` says more.",
                           inquiry->device_index,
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
    const struct kl_tracing *tracing = &summary->tracing;
    double shed_ns = kl_shedding_ns(tracing);
    if (shed_ns <= 0)
        return;
    uint64_t launches = summary->counts.shed_launches;
    add_note(
        summary,
        kl_format(arena,
                  "A budget of %g%% shed the lines of launches and small tensors for %s of the "
                  "run%s. Times are from the rest; memory is exact.",
                  100 * tracing->budget_share,
                  kl_percent(shed_ns / (shed_ns + tracing->shed_ns[KL_SHED_NOTHING])).text,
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

static void take_unfinished(struct kl_summary *summary, const struct kl_inquiry *inquiry)
{
    const struct kl_model *model = inquiry->model;
    for (size_t index = 0; index < model->unfinished_count; index++) {
        const struct kl_event *event = &model->unfinished[index];
        struct kl_record *record = kl_arena_new(inquiry->arena, sizeof *record);
        int64_t waited_ns = model->trace->heartbeat_ns - event->ns;
        *record = event->record;
        summary->unfinished[summary->unfinished_count++] =
            (struct kl_unfinished_call){record, event->thread, waited_ns > 0 ? waited_ns : 0,
                                        kl_site_of(inquiry->sites, record->stack)};
    }
}

void kl_summarize(struct kl_summary *summary, const char *path, struct kl_inquiry inquiry,
                  struct kl_examination examinations[KL_MAX_DEVICES])
{
    const struct kl_model *model = inquiry.model;
    const struct kl_trace *trace = model->trace;
    const struct kl_steady *steady = &model->steady;
    struct kl_arena *arena = inquiry.arena;
    *summary = (struct kl_summary){
        .path = kl_keep(arena, path),
        .is_snapshot = trace->snapshot != NULL,
        .is_profile = trace->profile != NULL,
        .lacks_times = trace->lacks_times,
        .has_header = trace->has_header,
        .identity = trace->identity,
        .ending = trace->ending,
        .exit_status = trace->exit_status,
        .wrapped = trace->wrapped,
        .unreadable_chunks = trace->unreadable_chunks,
        .counts = model->counts,
        .held_ns = model->held_ns,
        .tracing = model->tracing,
        .cost_share = kl_cost_share(model),
        .first_ns = model->first_ns,
        .last_ns = model->last_ns,
        .step_source =
            steady->steps ? (trace->has_profiler_steps ? "profiler" : "optimizer") : NULL,
        .steps = trace->has_profiler_steps ? steady->lengths.count : steady->steps,
        .first_step = model->first_step,
        .last_step = model->last_step,
        .steady_steps = steady->lengths.count,
        .median_step_ns = steady->lengths.count ? round(kl_quantile(&steady->lengths, 0.5)) : NAN,
        .p95_step_ns = steady->lengths.count ? round(kl_quantile(&steady->lengths, 0.95)) : NAN,
        .settings = kl_keep(arena, kl_settings(model)),
        .history = trace->history,
        .ns_per_tick = trace->ns_per_tick,
        .device = kl_arena_new(arena, KL_MAX_DEVICES * sizeof *summary->device),
        .note = kl_arena_new(arena, MAX_NOTES * sizeof *summary->note),
    };
    (trace->profile ? note_profile : note_damage)(summary, trace, arena);
    note_losses(summary, trace, arena);
    note_shedding(summary, arena);
    take_facts(summary, &trace->names, arena);
    take_unfinished(summary, &inquiry);
    double most_steps = 0;
    for (inquiry.device_index = 0; inquiry.device_index < KL_MAX_DEVICES; inquiry.device_index++) {
        inquiry.device = model->device[inquiry.device_index];
        if (!inquiry.device)
            continue;
        struct kl_time_view time = kl_time_view_of(inquiry.device);
        inquiry.time = &time;
        struct kl_examination *examination = &examinations[inquiry.device_index];
        inquiry.shapes = examination->shapes;
        summarize_device(&inquiry, &summary->device[summary->device_count]);
        kl_score_device(&inquiry, examination->check, summary->device[summary->device_count].score);
        summary->measured_launches += (double)inquiry.device->counters.launches.count;
        take_steps(summary, &inquiry, summary->device[summary->device_count++].time, &most_steps);
        inquiry.replays = &examination->replays;
        note_limit(summary, &inquiry);
    }
}

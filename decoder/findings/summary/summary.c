#include "decoder/findings/summary/summary.h"

#include <math.h>

#include "decoder/findings/memory/memory_rule.h"
#include "decoder/findings/summary/caveats.h"

/* Counter samples at least this busy, with no call for long, are of a collective that spins. */
#define SPINNING_SHARE 0.9

static double known(uint64_t value)
{
    return value ? (double)value : NAN;
}

/* Without PyTorch's allocator, what the driver was asked for is all there is. */
static void summarize_peaks(const struct kl_rule_input *input, struct kl_device_summary *out)
{
    const struct kl_model *model = input->model;
    const struct kl_cache *cache = &input->device->cache;
    const char *route = kl_fact(&model->trace->names, KL_FACT_ALLOCATOR_ROUTE);
    bool uses_pools = model->driver_memory.uses_pools[out->index];
    out->peak_driver_bytes =
        model->driver_memory_has_gap || model->trace->snapshot || model->trace->profile
            ? NAN
            : (double)model->driver_memory.peak_bytes[out->index];
    out->peak_requested_bytes = NAN;
    out->peak_allocated_bytes = NAN;
    out->peak_reserved_bytes = NAN;
    if (kl_has_only_last_state(input))
        return;
    if (!kl_uses_cache(input) && (!route || kl_bypasses_cache(&model->trace->names))) {
        out->peak_requested_bytes = out->peak_driver_bytes;
        out->peak_reserved_bytes = uses_pools ? NAN : out->peak_driver_bytes;
    } else if (!cache->was_ever_invalid) {
        out->peak_requested_bytes = cache->reports_only ? NAN : (double)cache->peak_live_bytes;
        out->peak_allocated_bytes = (double)cache->peak_allocated_bytes;
        out->peak_reserved_bytes = (double)cache->peak_reserved_bytes;
    }
}

static const struct kl_gpu_breakdown *breakdown_if_whole(const struct kl_rule_input *input,
                                                         const struct kl_moment *moment,
                                                         const char *name, const char *caption)
{
    return moment && moment->ordinal && moment->is_whole
               ? kl_gpu_breakdown_at(input, moment, name, caption)
               : NULL;
}

static const struct kl_gpu_breakdown *breakdown_of(const struct kl_rule_input *input)
{
    const struct kl_model *model = input->model;
    const struct kl_moment *moment = input->device->cache.moment;
    const struct kl_moment *failure = kl_failure_moment(input->device);
    bool has_peak = !kl_has_only_last_state(input);
    bool is_free = model->options.when.kind == KL_WHEN_IT_MATTERS;
    if (model->options.when.kind == KL_WHEN_OOM ||
        (is_free && failure && kl_ended_at(model, &input->device->failed_alloc)))
        return breakdown_if_whole(input, failure, "oom", "At the failure");
    if (model->options.when.kind == KL_WHEN_END || (is_free && !has_peak))
        return breakdown_if_whole(input, &moment[KL_AT_END], "end", "At the end");
    if (model->options.when.kind == KL_WHEN_STEP)
        return breakdown_if_whole(input, &moment[KL_AT_CHOICE], "step",
                                  kl_format(input->arena, "As optimizer step %s begins",
                                            kl_number((double)model->options.when.step).text));
    if (model->options.when.kind == KL_WHEN_TIME)
        return breakdown_if_whole(input,
                                  model->options.when.ns < model->first_ns &&
                                          kl_starts_mid_run(model->trace)
                                      ? NULL
                                      : &moment[KL_AT_CHOICE],
                                  "time", "At the time given");
    return breakdown_if_whole(input, has_peak ? &moment[KL_AT_PEAK] : NULL, "peak", "At the peak");
}

/* An estimate is given only where something bounds it. */
static void summarize_span(const struct kl_rule_input *input, struct kl_device_summary *out)
{
    const struct kl_timeline *timeline = &input->device->timeline;
    const struct kl_time_view *view = input->time;
    out->is_exact = !timeline->has_estimates;
    bool is_known = out->time && kl_shedding_ns(&input->model->recorder_cost) <= 0 &&
                    (out->is_exact || view->basis >= KL_BASIS_COUNTERS);
    double rebuilt_ns = 0;
    for (unsigned part = 0; part < KL_BUSY_CATEGORIES; part++)
        rebuilt_ns += view->totals->category_ns[part];
    out->span_ns = is_known ? (double)(timeline->last_end_ns - timeline->first_start_ns) : NAN;
    out->busy_ns = is_known ? fmin(round(timeline->busy_ns + (view->busy_scale - 1) * rebuilt_ns),
                                   out->span_ns)
                            : NAN;
}

/* The GPU's own steps, where they are known: those of the device that has most. */
static void take_steps(struct kl_summary *summary, const struct kl_rule_input *input,
                       const struct kl_time_summary *time, double *most_steps)
{
    if (!time || !time->pace.stepped || time->steps <= *most_steps)
        return;
    *most_steps = time->steps;
    if (!input->model->steady.steps) {
        summary->step_source = "launch-pattern";
        summary->steps = summary->steady_steps = (uint64_t)time->steps;
    } else if (input->time->basis < KL_BASIS_TIMED || input->model->trace->profile) {
        return;
    }
    summary->median_step_ns = time->median_step_ns;
    summary->p95_step_ns = time->p95_step_ns;
    summary->step_spread_ns = time->step_spread_ns;
}

static void summarize_device(const struct kl_rule_input *input, struct kl_device_summary *out)
{
    const struct kl_names *names = &input->model->trace->names;
    const struct kl_device_model *device = input->device;
    const struct kl_device *card = kl_device(names, input->device_index);
    *out = (struct kl_device_summary){
        .index = input->device_index,
        .name = card ? kl_keep(input->arena, kl_string(names, card->name)) : NULL,
        .uuid = card ? kl_keep(input->arena, kl_string(names, card->uuid)) : NULL,
        .launches = device->launches + device->graph_launches,
        .works_steadily = input->time->totals->launches > 0 && input->model->steady.steps,
        .holds_context = device->holds_context || device->peak_process_bytes,
        .first_site = kl_site_of(input->sites, device->first_stack),
        .total_bytes = known(card ? card->total_bytes : 0),
        .peak_process_bytes = known(device->peak_process_bytes),
        .memory_fraction = device->memory_fraction > 0 ? device->memory_fraction : NAN,
        .busy_share = input->time->busy_share,
        .time = kl_time_summary_of(input),
        .retries = input->model->trace->profile ? NAN : (double)device->cache.retries,
        .failed_allocs = input->model->trace->profile ? NAN : (double)device->cache.failures,
        .breakdown = input->model->trace->profile ? NULL : breakdown_of(input),
        .kernels = input->kernels,
        .pm_sample_ns = device->counters.pm_sample_ns[KL_PM_SAMPLE_SM],
    };
    for (unsigned share = 0; share < KL_PM_SAMPLE_SHARES; share++)
        out->pm_sample_share[share] =
            device->counters.pm_sample_busy_ns[share] / device->counters.pm_sample_ns[share];
    summarize_peaks(input, out);
    summarize_span(input, out);
}

static void take_unfinished(struct kl_summary *summary, const struct kl_rule_input *input)
{
    const struct kl_model *model = input->model;
    for (size_t index = 0; index < model->unfinished_count; index++) {
        const struct kl_event *event = &model->unfinished[index];
        struct kl_record *record = kl_arena_new(input->arena, sizeof *record);
        int64_t waited_ns = model->trace->heartbeat_ns - event->ns;
        *record = event->record;
        summary->unfinished[summary->unfinished_count++] =
            (struct kl_unfinished_call){record, event->thread, waited_ns > 0 ? waited_ns : 0,
                                        kl_site_of(input->sites, record->stack)};
    }
}

static bool launches_collectives(const struct kl_device_model *device)
{
    const struct kl_table *groups = &device->timeline.groups;
    for (size_t index = 0; index < groups->count; index++) {
        if (kl_call_group_at(groups, index)->name.traits & KL_COMMUNICATES)
            return true;
    }
    return false;
}

static void take_last_activity(struct kl_summary *summary, const struct kl_rule_input *input)
{
    static const char *const calls[KL_SYNC + 1] = {
        NULL,        "in a launch", "in a graph's launch",
        "in a copy", "in a memset", "in a synchronization"};
    const struct kl_model *model = input->model;
    const struct kl_last_activity *last_activity = &model->last_activity;
    int64_t active_ns = last_activity->active_ns;
    summary->communicates = last_activity->has_peers;
    summary->longest_pause_ns = last_activity->longest_pause_ns;
    summary->last_site = kl_site_of(input->sites, last_activity->last_stack);
    for (unsigned index = 0; index < KL_MAX_DEVICES; index++) {
        const struct kl_device_model *device = model->device[index];
        if (!device || !launches_collectives(device))
            continue;
        summary->communicates = true;
        if (device->utilization != KL_UNKNOWN &&
            (double)device->utilization >= SPINNING_SHARE * KL_WHOLE_SHARE)
            summary->wait = (struct kl_wait){"behind a collective", false, summary->last_site};
    }
    for (size_t index = 0; index < model->unfinished_count; index++) {
        const struct kl_event *call = &model->unfinished[index];
        active_ns = call->ns > active_ns ? call->ns : active_ns;
        summary->wait = (struct kl_wait){call->record.kind <= KL_SYNC ? calls[call->record.kind]
                                                                      : "in a call to the driver",
                                         false, summary->unfinished[index].site};
    }
    if (last_activity->awaits_peers)
        summary->wait = (struct kl_wait){"for other ranks", true,
                                         kl_site_of(input->sites, last_activity->peers_stack)};
    /* With a part of the trace missing, it may have gone on unseen. */
    if (model->trace->heartbeat_ns > active_ns && !model->trace->recorder_stopped &&
        !model->trace->staging_damaged && !model->trace->unreadable_chunks)
        summary->quiet_ns = model->trace->heartbeat_ns - active_ns;
}

static size_t count_devices(const struct kl_model *model)
{
    size_t count = 0;
    for (unsigned index = 0; index < KL_MAX_DEVICES; index++)
        count += model->device[index] != NULL;
    return count;
}

void kl_summarize(struct kl_summary *summary, const char *path, struct kl_rule_input input,
                  struct kl_device_results device_results[KL_MAX_DEVICES])
{
    const struct kl_model *model = input.model;
    const struct kl_trace *trace = model->trace;
    const struct kl_steady *steady = &model->steady;
    struct kl_arena *arena = input.arena;
    *summary = (struct kl_summary){
        .path = kl_keep(arena, path),
        .is_snapshot = trace->snapshot != NULL,
        .is_profile = trace->profile != NULL,
        .lacks_times = trace->lacks_times,
        .has_header = trace->has_header,
        .identity = trace->identity,
        .job = trace->job,
        .rank = kl_rank_of(trace),
        .origin_ns = trace->origin_ns,
        .heartbeat_ns = trace->heartbeat_ns,
        .is_limited = trace->opens_late || trace->closes_early,
        .is_cut_short = trace->closes_early,
        .ending = trace->ending,
        .exit_status = trace->exit_status,
        .wrapped = trace->wrapped,
        .unreadable_chunks = trace->unreadable_chunks,
        .counts = model->counts,
        .held_ns = model->held_ns,
        .recorder_cost = model->recorder_cost,
        .shed_steady_ns = steady->shed_ns,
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
        .step_spread_ns = kl_quantile(&steady->lengths, 0.75) - kl_quantile(&steady->lengths, 0.25),
        .settings = kl_keep(arena, kl_settings(model)),
        .history = trace->history,
        .ns_per_tick = trace->ns_per_tick,
        .device = kl_arena_new(arena, count_devices(model) * sizeof *summary->device),
    };
    kl_take_notes(summary, trace, arena);
    take_unfinished(summary, &input);
    take_last_activity(summary, &input);
    double most_steps = 0;
    for (input.device_index = 0; input.device_index < KL_MAX_DEVICES; input.device_index++) {
        input.device = model->device[input.device_index];
        if (!input.device)
            continue;
        struct kl_time_view time = kl_time_view_of(input.device);
        input.time = &time;
        struct kl_device_results *results = &device_results[input.device_index];
        input.kernels = results->kernels;
        summarize_device(&input, &summary->device[summary->device_count]);
        kl_score_device(&input, results->check, summary->device[summary->device_count].score);
        summary->measured_launches += (double)input.device->counters.launches.count;
        take_steps(summary, &input, summary->device[summary->device_count++].time, &most_steps);
        input.replays = &results->replays;
        kl_note_limit(summary, &input);
    }
}

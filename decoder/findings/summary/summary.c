#include "decoder/findings/summary/summary.h"

#include <math.h>

#include "decoder/findings/memory/memory_rule.h"
#include "decoder/findings/summary/caveats.h"

static double known(uint64_t value)
{
    return value ? (double)value : NAN;
}

/* Without PyTorch's allocator, what the driver was asked for is all there is. */
static void summarize_peaks(const struct kl_rule_input *input, struct kl_memory_summary *out)
{
    const struct kl_cache *cache = &input->memory->cache;
    const char *route = kl_fact(&input->trace->names, KL_FACT_ALLOCATOR_ROUTE);
    bool uses_pools = input->memory->process->driver_memory.uses_pools[input->device_index];
    out->peak_driver_bytes =
        input->memory->process->driver_memory_has_gap || !kl_has(input->trace, KL_DRIVER_MEMORY)
            ? NAN
            : (double)input->memory->process->driver_memory.peak_bytes[input->device_index];
    out->peak_requested_bytes = NAN;
    out->peak_allocated_bytes = NAN;
    out->peak_reserved_bytes = NAN;
    if (kl_has_only_last_state(input))
        return;
    if (!kl_uses_cache(input) && (!route || kl_bypasses_cache(&input->trace->names))) {
        out->peak_requested_bytes = out->peak_driver_bytes;
        out->peak_reserved_bytes = uses_pools ? NAN : out->peak_driver_bytes;
    } else if (!cache->was_ever_invalid) {
        out->peak_requested_bytes = cache->reports_only ? NAN : (double)cache->peak_live_bytes;
        out->peak_allocated_bytes = (double)cache->peak_allocated_bytes;
        out->peak_reserved_bytes = (double)cache->peak_reserved_bytes;
    }
}

static void summarize_roles(const struct kl_rule_input *input, struct kl_memory_summary *out)
{
    const struct kl_moment *peak = &input->memory->cache.moment[KL_AT_PEAK];
    bool is_known = kl_uses_cache(input) && peak->ordinal && peak->is_whole &&
                    !isnan(out->peak_allocated_bytes);
    uint64_t role_bytes[KL_MEMORY_ROLES];
    kl_total_by_role(peak, role_bytes);
    for (unsigned role = 0; role < KL_MEMORY_ROLES; role++)
        out->peak_role_bytes[role] = is_known ? (double)role_bytes[role] : NAN;
}

const struct kl_memory_summary *kl_fullest_memory(const struct kl_summary *process,
                                                  const struct kl_memory_summary *fullest)
{
    for (size_t index = 0; process && index < process->device_count; index++) {
        const struct kl_memory_summary *memory = &process->device[index].memory;
        if (!isnan(*memory->peak_role_bytes) &&
            (!fullest || memory->peak_allocated_bytes > fullest->peak_allocated_bytes))
            fullest = memory;
    }
    return fullest;
}

static const struct kl_gpu_breakdown *breakdown_if_whole(const struct kl_rule_input *input,
                                                         const struct kl_moment *moment,
                                                         const char *name, const char *caption)
{
    return moment && moment->ordinal && moment->is_whole
               ? kl_gpu_breakdown_at(input, moment, name, caption)
               : NULL;
}

static const struct kl_gpu_breakdown *breakdown_of(const struct kl_rule_input *input,
                                                   struct kl_when when)
{
    const struct kl_moment *moment = input->memory->cache.moment;
    const struct kl_moment *failure = kl_failure_moment(input);
    bool has_peak = !kl_has_only_last_state(input);
    bool is_free = when.kind == KL_WHEN_IT_MATTERS;
    if (when.kind == KL_WHEN_OOM ||
        (is_free && failure && kl_ended_at(input, &input->memory->failed_alloc)))
        return breakdown_if_whole(input, failure, "oom", "At the failure");
    if (when.kind == KL_WHEN_END || (is_free && !has_peak))
        return breakdown_if_whole(input, &moment[KL_AT_END], "end", "At the end");
    if (when.kind == KL_WHEN_STEP)
        return breakdown_if_whole(input, &moment[KL_AT_CHOICE], "step",
                                  kl_format(input->arena, "As optimizer step %s begins",
                                            kl_number((double)when.step).text));
    if (when.kind == KL_WHEN_TIME)
        return breakdown_if_whole(input,
                                  when.ns < input->run->first_ns && kl_starts_mid_run(input->trace)
                                      ? NULL
                                      : &moment[KL_AT_CHOICE],
                                  "time", "At the time given");
    return breakdown_if_whole(input, has_peak ? &moment[KL_AT_PEAK] : NULL, "peak", "At the peak");
}

/* An estimate is given only where something bounds it. */
static void summarize_span(const struct kl_rule_input *input, struct kl_device_summary *out)
{
    const struct kl_device_time *gpu = input->gpu;
    const struct kl_time_view *view = input->time;
    out->is_exact = !gpu->has_estimates;
    double own_ns =
        gpu->totals[KL_TIME_EXACT].launches > 0
            ? NAN
            : kl_own_work_ns(gpu, KL_TIME_WARM_UP) + kl_own_work_ns(gpu, KL_TIME_ESTIMATED);
    bool is_known = out->time && kl_shedding_ns(&input->run->recorder_cost) <= 0 &&
                    (out->is_exact || view->basis >= KL_BASIS_COUNTERS || !isnan(own_ns));
    double rebuilt_ns = 0;
    for (unsigned part = 0; part < KL_BUSY_CATEGORIES; part++)
        rebuilt_ns += view->totals->category_ns[part];
    out->span_ns = is_known ? (double)(gpu->last_end_ns - gpu->first_start_ns) : NAN;
    out->busy_ns =
        is_known ? round(fmin(fmin(gpu->busy_ns + (view->busy_scale - 1) * rebuilt_ns, own_ns),
                              out->span_ns))
                 : NAN;
}

/* Where most steps compile or autotune, that is what a step takes. */
static bool mostly_tunes(const struct kl_run *run)
{
    return 2 * run->steps.tuned_steps > run->steps.full_lengths.count;
}

/* `lengths` are of steady steps, by either clock. */
static double mean_step_ns(const struct kl_run *run, const struct kl_histogram *lengths)
{
    const struct kl_histogram *full = &run->steps.full_lengths;
    if (!full->count)
        return NAN;
    if (mostly_tunes(run) || !lengths->count)
        return round((double)full->sum / (double)full->count);
    return round((double)lengths->sum / (double)lengths->count +
                 (double)run->phases.main_delay_ns / fmax((double)run->phases.main_steps, 1));
}

/* The GPU's own steps, where they are known: those of the device that has most. */
static void take_steps(struct kl_summary *summary, const struct kl_rule_input *input,
                       const struct kl_time_summary *time, double *most_steps)
{
    const struct kl_histogram *lengths = &input->time->totals->steps.lengths;
    if (!time || time->steps <= *most_steps || 2 * lengths->count < summary->steps.steady)
        return;
    *most_steps = time->steps;
    if (mostly_tunes(input->run) ||
        (input->run->optimizer_steps &&
         (input->time->basis < KL_BASIS_TIMED || input->trace->source.times_steps_on_cpu)))
        return;
    summary->steps.mean_ns = mean_step_ns(input->run, lengths);
    summary->steps.median_ns = time->median_step_ns;
    summary->steps.p95_ns = time->p95_step_ns;
    summary->steps.spread_ns = time->step_spread_ns;
    summary->steps.deviation_ns = kl_deviation(lengths);
}

static struct kl_memory_summary summarize_memory(const struct kl_rule_input *input,
                                                 struct kl_when when)
{
    const struct kl_device_memory *memory = input->memory;
    bool is_shown = kl_has(input->trace, KL_ALLOCATOR_EVENTS);
    struct kl_memory_summary out = {
        .total_bytes = known(memory->total_bytes),
        .peak_process_bytes = known(memory->peak_process_bytes),
        .memory_fraction = memory->memory_fraction > 0 ? memory->memory_fraction : NAN,
        .retries = is_shown ? (double)memory->cache.retries : NAN,
        .failed_allocs = is_shown ? (double)memory->cache.failures : NAN,
        .holds_context = memory->holds_context || memory->peak_process_bytes,
        .first_site = kl_site_of(input->sites, memory->first_stack),
        .breakdown = is_shown ? breakdown_of(input, when) : NULL,
    };
    summarize_peaks(input, &out);
    summarize_roles(input, &out);
    return out;
}

static void summarize_device(const struct kl_rule_input *input, struct kl_when when,
                             struct kl_device_summary *out)
{
    const struct kl_names *names = &input->trace->names;
    const struct kl_device *gpu = kl_device(names, input->device_index);
    *out = (struct kl_device_summary){
        .index = input->device_index,
        .name = gpu ? kl_keep(input->arena, kl_string(names, gpu->name)) : NULL,
        .uuid = gpu ? kl_keep(input->arena, kl_string(names, gpu->uuid)) : NULL,
        .memory = summarize_memory(input, when),
        .launches = input->gpu->launches + input->gpu->graph_launches,
        .works_steadily = input->time->totals->launches > 0 && input->run->optimizer_steps,
        .busy_share = input->time->busy_share,
        .time = kl_time_summary_of(input),
        .compute = kl_compute_summary_of(input),
        .kernels = input->kernels,
        .pm_sample_ns = input->counters->pm_sample_ns[KL_PM_SAMPLE_SM],
    };
    for (unsigned share = 0; share < KL_PM_SAMPLE_SHARES; share++)
        out->pm_sample_share[share] =
            input->counters->pm_sample_busy_ns[share] / input->counters->pm_sample_ns[share];

    summarize_span(input, out);
}

static size_t count_devices(const struct kl_model *model)
{
    size_t count = 0;
    for (unsigned index = 0; index < KL_MAX_DEVICES; index++)
        count += model->device[index] != NULL;
    return count;
}

static struct kl_run_summary summarize_run(const struct kl_trace *trace, const struct kl_run *run)
{
    return (struct kl_run_summary){
        .counts = run->counts,
        .origin_ns = trace->origin_ns,
        .first_ns = run->first_ns,
        .last_ns = run->last_ns,
        .history = trace->history,
        .ns_per_tick = trace->ns_per_tick,
        .recorder_cost = run->recorder_cost,
        .cost_share = kl_cost_share(run),
        .shed_steady_ns = run->steps.shed_ns,
        .held_ns = run->held_ns,
    };
}

/* By the CPU's clock. take_steps puts the GPU's in their place, where those are known. */
static struct kl_steps_summary summarize_steps(const struct kl_rule_input *input)
{
    static const char *const sources[] = {NULL, "optimizer", "ranges", "launch-pattern"};
    const struct kl_trace *trace = input->trace;
    const struct kl_run *run = input->run;
    const struct kl_histogram *lengths =
        mostly_tunes(run) ? &run->steps.full_lengths : &run->steps.lengths;
    const struct kl_loop *loop = kl_main_loop(&run->outline);
    enum kl_step_source source = loop ? loop->source : KL_NO_STEPS;
    source = !source && run->optimizer_steps ? KL_BY_OPTIMIZER : source;
    bool is_profilers = source == KL_BY_OPTIMIZER && trace->has_profiler_steps;
    uint64_t count = source > KL_BY_OPTIMIZER ? loop->count : run->optimizer_steps;
    return (struct kl_steps_summary){
        .source = is_profilers ? "profiler" : sources[source],
        .range = source == KL_BY_RANGE ? kl_keep(input->arena, kl_string(&trace->names, loop->key))
                                       : NULL,
        .count = is_profilers ? lengths->count : count,
        .mean_ns = mean_step_ns(run, lengths),
        .first = run->first_step,
        .last = run->last_step,
        .steady = lengths->count,
        .measured = run->steps.full_lengths.count,
        .deviation_ns = kl_deviation(lengths),
        .median_ns = lengths->count ? round(kl_quantile(lengths, 0.5)) : NAN,
        .p95_ns = lengths->count ? round(kl_quantile(lengths, 0.95)) : NAN,
        .spread_ns = kl_quantile(lengths, 0.75) - kl_quantile(lengths, 0.25),
    };
}

struct kl_rule_input kl_input_for(struct kl_rule_input input, const struct kl_device_model *device)
{
    input.device_index = device->index;
    input.memory = device->memory;
    input.gpu = device->time;
    input.counters = device->counters;
    return input;
}

void kl_summarize(struct kl_summary *summary, const char *path, const struct kl_model *model,
                  struct kl_rule_input input,
                  struct kl_device_results device_results[KL_MAX_DEVICES])
{
    const struct kl_trace *trace = model->trace;
    struct kl_arena *arena = input.arena;
    *summary = (struct kl_summary){
        .path = kl_keep(arena, path),
        .source = trace->source,
        .identity = trace->identity,
        .job = trace->job,
        .rank = trace->rank,
        .settings = kl_keep(arena, kl_string(&trace->names, kl_settings_id(model->memory))),
        .coverage = {.has_header = trace->has_header,
                     .wrapped = trace->wrapped,
                     .unreadable_chunks = trace->unreadable_chunks,
                     .is_limited = trace->opens_late || trace->closes_early,
                     .is_cut_short = trace->closes_early},
        .run = summarize_run(trace, model->run),
        .steps = summarize_steps(&input),
        .phases = kl_phase_summary_of(&input),
        .end = kl_end_summary_of(&input, model),
        .as_rank = kl_rank_summary_of(&input),
        .device = kl_arena_new(arena, count_devices(model) * sizeof *summary->device),
    };
    kl_take_notes(summary, trace, arena);
    double most_steps = 0;
    for (unsigned index = 0; index < KL_MAX_DEVICES; index++) {
        if (!model->device[index])
            continue;
        struct kl_device_results *results = &device_results[index];
        struct kl_device_summary *device = &summary->device[summary->device_count++];
        input = kl_input_for(input, model->device[index]);
        struct kl_time_view time = kl_time_view_of(trace, input.run, input.gpu);
        input.time = &time;
        input.kernels = results->kernels;
        input.work = &results->work;
        input.replays = &results->replays;
        summarize_device(&input, model->when, device);
        kl_score_device(&input, results->check, device->score);
        summary->run.measured_launches += (double)input.counters->launches.count;
        take_steps(summary, &input, device->time, &most_steps);
        kl_note_limit(summary, &input);
    }
    summary->whole_run = kl_whole_run_summary_of(&input, summary->device, summary->device_count);
    kl_note_missing_module(summary, &input);
}

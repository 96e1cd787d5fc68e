/* The field names are a promise: docs/json.md. */
#include <math.h>

#include "decoder/render/json/report.h"
#include "decoder/render/record_names.h"

static void put_counts(yajl_gen json, const struct kl_summary *process)
{
    const struct kl_counts *counts = &process->run.counts;
    const struct {
        const char *name;
        uint64_t count;
    } calls[] = {
        {"launches", counts->launches},
        {"graph_launches", counts->graph_launches},
        {"shed_launches", counts->shed_launches},
        {"captured_launches", counts->captured_launches},
        {"copies", counts->copies},
        {"memsets", counts->memsets},
        {"syncs", counts->syncs},
        {"driver_allocs", counts->driver_allocs},
        {"driver_frees", counts->driver_frees},
        {"empty_cache_calls", counts->empty_cache_calls},
        {"failed_calls", counts->failed_calls},
        {"samples", counts->samples},
        {"timings", counts->timings},
        {"activities", counts->activities},
        {"pm_samples", counts->pm_samples},
        {"measured_launches", (uint64_t)process->run.measured_launches},
    };
    kl_json_begin_object(json, "counts");
    kl_json_count(json, "events", counts->events);
    kl_json_number(
        json, "tensor_allocs",
        kl_provides(&process->source, KL_ALLOCATOR_EVENTS) ? (double)counts->tensor_allocs : NAN);
    for (size_t index = 0; index < KL_COUNT(calls); index++)
        kl_json_number(json, calls[index].name,
                       kl_provides(&process->source, KL_DRIVER_CALLS) ? (double)calls[index].count
                                                                      : NAN);
    yajl_gen_map_close(json);
}

static void put_libraries(yajl_gen json, const struct kl_gpu_breakdown *breakdown)
{
    kl_json_number(json, "library_bytes", breakdown->library_bytes);
    kl_json_begin_array(json, "libraries");
    for (size_t index = 0; index < breakdown->library_count; index++) {
        const struct kl_library *library = &breakdown->library[index];
        kl_json_begin_object(json, NULL);
        kl_json_text(json, "name", library->name);
        kl_json_count(json, "bytes", library->bytes);
        kl_json_count(json, "allocations", library->allocations);
        kl_json_site(json, "site", &library->site);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

static void put_breakdown(yajl_gen json, const struct kl_gpu_breakdown *breakdown)
{
    if (!breakdown) {
        kl_json_null(json, "ledger");
        return;
    }
    const struct kl_cache_breakdown *cache = &breakdown->cache;
    double known = breakdown->has_segments ? 1 : NAN;
    kl_json_begin_object(json, "ledger");
    kl_json_text(json, "moment", breakdown->moment);
    kl_json_number(json, "at_ns", breakdown->at_ns);
    kl_json_count(json, "live_bytes", cache->live_bytes);
    kl_json_number(json, "rounding_bytes", known * (double)cache->rounding_bytes);
    kl_json_number(json, "pending_bytes", known * (double)cache->pending_bytes);
    kl_json_number(json, "stranded_bytes", known * (double)cache->inactive_split_bytes);
    kl_json_number(json, "reusable_bytes", known * (double)cache->reusable_bytes);
    kl_json_number(json, "graph_pool_bytes", known * (double)cache->private_bytes);
    kl_json_count(json, "reserved_bytes", cache->reserved_bytes);
    kl_json_count(json, "unmapped_bytes", breakdown->unmapped_bytes);
    put_libraries(json, breakdown);
    kl_json_number(json, "context_bytes", breakdown->context_bytes);
    kl_json_number(json, "remainder_bytes", breakdown->remainder_bytes);
    kl_json_number(json, "process_bytes", breakdown->process_bytes);
    kl_json_number(json, "other_process_bytes", breakdown->neighbour_bytes);
    kl_json_number(json, "used_bytes", breakdown->used_bytes);
    kl_json_number(json, "free_bytes", breakdown->free_bytes);
    kl_json_blamed_lines(json, "owners", &breakdown->table);
    kl_json_tensors(json, breakdown->tensors);
    yajl_gen_map_close(json);
}

static void put_device(yajl_gen json, const struct kl_report *report,
                       const struct kl_device_summary *device)
{
    kl_json_begin_object(json, NULL);
    kl_json_count(json, "index", device->index);
    kl_json_text(json, "name", device->name && *device->name ? device->name : NULL);
    kl_json_text(json, "uuid", device->uuid && *device->uuid ? device->uuid : NULL);
    kl_json_number(json, "total_bytes", device->memory.total_bytes);
    kl_json_number(json, "peak_requested_bytes", device->memory.peak_requested_bytes);
    kl_json_number(json, "peak_allocated_bytes", device->memory.peak_allocated_bytes);
    kl_json_number(json, "peak_reserved_bytes", device->memory.peak_reserved_bytes);
    kl_json_number(json, "peak_driver_bytes", device->memory.peak_driver_bytes);
    kl_json_number(json, "peak_process_bytes", device->memory.peak_process_bytes);
    kl_json_number(json, "memory_fraction", device->memory.memory_fraction);
    kl_json_number(json, "allocator_retries", device->memory.retries);
    kl_json_number(json, "allocator_ooms", device->memory.failed_allocs);
    kl_json_number(json, "gpu_span_ns", device->span_ns);
    kl_json_number(json, "gpu_busy_ns", device->busy_ns);
    kl_json_text(json, "gpu_time_evidence",
                 isnan(device->span_ns)
                     ? NULL
                     : kl_evidence_names[device->is_exact ? KL_MEASURED : KL_ESTIMATED]);
    kl_json_number(json, "gpu_busy_share", device->busy_share);
    kl_json_time_summary(json, device->time);
    kl_json_compute_summary(json, device->compute);
    kl_json_kernel_summary(json, report, device);
    put_breakdown(json, device->memory.breakdown);
    yajl_gen_map_close(json);
}

static void put_losses(yajl_gen json, const struct kl_summary *process)
{
    static const char *const causes[KL_LOSS_CAUSES] = {"calls", "allocator_events", "driver_memory",
                                                       "names", "unknown_entry_points"};
    kl_json_number(json, "lost_events",
                   process->coverage.has_header ? (double)process->coverage.lost_events : NAN);
    kl_json_begin_object(json, "losses");
    for (unsigned cause = 0; cause < KL_LOSS_CAUSES; cause++)
        kl_json_number(json, causes[cause],
                       process->coverage.has_header ? (double)process->coverage.lost[cause] : NAN);
    kl_json_count(json, "unreadable_chunks", process->coverage.unreadable_chunks);
    yajl_gen_map_close(json);
}

static void put_recorder_cost(yajl_gen json, const struct kl_summary *process)
{
    static const char *const parts[KL_COST_PARTS] = {"memory", "calls", "stacks", "timing"};
    static const char *const levels[] = {"nothing", "stacks", "work", "waits"};
    const struct kl_recorder_cost *recorder_cost = &process->run.recorder_cost;
    if (!recorder_cost->is_measured) {
        kl_json_null(json, "tracing");
        return;
    }
    kl_json_begin_object(json, "tracing");
    kl_json_number(json, "cost_share", process->run.cost_share);
    kl_json_number(json, "budget_share",
                   recorder_cost->budget_share > 0 ? recorder_cost->budget_share : NAN);
    kl_json_begin_object(json, "cost_ns");
    for (unsigned part = 0; part < KL_COST_PARTS; part++)
        kl_json_number(json, parts[part], recorder_cost->sum[part]);
    yajl_gen_map_close(json);
    kl_json_number(json, "background_ns", recorder_cost->sum[KL_COST_BACKGROUND]);
    kl_json_begin_object(json, "shed_ns");
    for (unsigned level = 0; level < KL_COUNT(levels); level++)
        kl_json_number(json, levels[level], recorder_cost->shed_ns[level]);
    yajl_gen_map_close(json);
    kl_json_number(json, "shed_calls",
                   recorder_cost->sum[KL_COST_SHED_LAUNCHES] +
                       recorder_cost->sum[KL_COST_SHED_OTHERS]);
    yajl_gen_map_close(json);
}

static void put_history(yajl_gen json, const struct kl_summary *process)
{
    const struct kl_history *history = &process->run.history;
    double bucket_ns = (double)history->bucket_ticks * process->run.ns_per_tick;
    kl_json_begin_array(json, "history");
    for (size_t index = 0; index < history->bucket_count; index++) {
        const struct kl_history_bucket *bucket = &history->bucket[index];
        double step_ns = (double)bucket->step_ticks * process->run.ns_per_tick;
        kl_json_begin_object(json, NULL);
        kl_json_number(json, "start_ns", round(bucket_ns * (double)index));
        kl_json_count(json, "launches", bucket->launches);
        kl_json_count(json, "steps", bucket->steps);
        kl_json_number(json, "mean_step_ns",
                       bucket->steps ? round(step_ns / (double)bucket->steps) : NAN);
        kl_json_count(json, "least_live_bytes", bucket->least_live_bytes);
        kl_json_count(json, "most_live_bytes", bucket->most_live_bytes);
        kl_json_count(json, "most_reserved_bytes", bucket->most_reserved_bytes);
        kl_json_count(json, "most_driver_bytes", bucket->most_driver_bytes);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

static void put_unfinished(yajl_gen json, const struct kl_summary *process)
{
    kl_json_begin_array(json, "unfinished_calls");
    for (size_t index = 0; index < process->end.unfinished_count; index++) {
        const struct kl_unfinished_call *call = &process->end.unfinished[index];
        kl_json_begin_object(json, NULL);
        kl_json_text(json, "kind", kl_kind_name(call->record));
        kl_json_text(json, "op", kl_op_name(call->record));
        kl_json_count(json, "thread", call->thread);
        kl_json_number(json, "waited_ns", (double)call->waited_ns);
        kl_json_site(json, "site", &call->site);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

static void put_identity(yajl_gen json, const struct kl_summary *process)
{
    const struct kl_identity *identity = &process->identity;
    bool known = process->coverage.has_header;
    const char *guarantee = identity->durability == KL_DURABLE_ON_RETURN ? "on-return" : "on-flush";
    kl_json_text(json, "path", process->path);
    kl_json_text(json, "source", process->source.name);
    kl_json_number(json, "pid", identity->pid ? (double)identity->pid : NAN);
    kl_json_number(json, "rank", process->rank < 0 ? NAN : (double)process->rank);
    kl_json_text(json, "job", *process->job.name ? process->job.name : NULL);
    kl_json_text(json, "host", known ? identity->host : NULL);
    kl_json_text(json, "program", known ? identity->program : NULL);
    kl_json_text(json, "ended", kl_ending_names[process->end.ending]);
    kl_json_number(json, "exit_status",
                   process->end.exit_status < 0 ? NAN : (double)process->end.exit_status);
    kl_json_number(json, "signal", process->end.signal ? (double)process->end.signal : NAN);
    kl_json_text(json, "durability", known ? guarantee : NULL);
    kl_json_text(json, "python", process->fact[KL_FACT_PYTHON_VERSION]);
    kl_json_text(json, "pytorch", process->fact[KL_FACT_TORCH_VERSION]);
    kl_json_text(json, "cuda_driver", process->fact[KL_FACT_DRIVER_VERSION]);
    kl_json_text(json, "allocator_route", process->fact[KL_FACT_ALLOCATOR_ROUTE]);
    kl_json_text(json, "allocator_settings", process->settings);
    kl_json_text(json, "progress_marks", process->fact[KL_FACT_PROGRESS_MARKS]);
}

static void put_last_activity(yajl_gen json, const struct kl_summary *process)
{
    kl_json_number(json, "last_step",
                   process->end.last_step ? (double)process->end.last_step : NAN);
    kl_json_site(json, "last_site", &process->end.last_site);
    kl_json_site(json, "stalled_site", &process->end.stalled_site);
    kl_json_number(json, "quiet_ns",
                   process->coverage.has_header ? (double)process->end.quiet_ns : NAN);
    kl_json_flag(json, "awaits_ranks", process->end.wait.is_for_peers);
}

void kl_json_process(yajl_gen json, const char *key, const struct kl_report *report,
                     const struct kl_summary *process)
{
    kl_json_begin_object(json, key);
    put_identity(json, process);
    kl_json_flag(json, "wrapped", process->coverage.wrapped);
    kl_json_number(json, "window_start_ns",
                   kl_provides(&process->source, KL_TIMES) ? (double)process->run.first_ns : NAN);
    kl_json_number(json, "window_end_ns",
                   kl_provides(&process->source, KL_TIMES) ? (double)process->run.last_ns : NAN);
    put_losses(json, process);
    put_recorder_cost(json, process);
    put_counts(json, process);
    kl_json_number(json, "held_ns", process->run.held_ns);
    kl_json_begin_object(json, "steps");
    kl_json_text(json, "source", process->steps.source);
    kl_json_count(json, "count", process->steps.count);
    kl_json_count(json, "steady", process->steps.steady);
    kl_json_number(json, "median_ns", process->steps.median_ns);
    kl_json_number(json, "p95_ns", process->steps.p95_ns);
    kl_json_number(json, "mean_ns", process->steps.mean_ns);
    kl_json_text(json, "range", process->steps.range);
    yajl_gen_map_close(json);
    kl_json_phases(json, process->phases);
    kl_json_begin_array(json, "devices");
    for (size_t index = 0; index < process->device_count; index++)
        put_device(json, report, &process->device[index]);
    yajl_gen_array_close(json);
    put_last_activity(json, process);
    put_unfinished(json, process);
    kl_json_begin_array(json, "notes");
    for (size_t index = 0; index < process->note_count; index++)
        kl_json_text(json, NULL, process->note[index]);
    yajl_gen_array_close(json);
    put_history(json, process);
    kl_json_whole_run(json, process->whole_run);
    yajl_gen_map_close(json);
}

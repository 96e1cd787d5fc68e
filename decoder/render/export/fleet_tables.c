#include "decoder/render/export/fleet_tables.h"

#include <math.h>

#include "decoder/findings/ranks/ranks.h"
#include "decoder/findings/report/stack_totals.h"
#include "decoder/render/export/fleet_cells.h"
#include "decoder/render/export/fleet_time_rows.h"
#include "decoder/render/record_names.h"
#include "decoder/render/render.h"

const char *const kl_table_names[KL_FLEET_TABLES] = {
    "processes", "steps", "kernels", "allocation_sites", "findings", "phases", "ranges", "events"};

// clang-format off
#define ID {"trace_id", KL_TEXT}
#define PLACE {"file", KL_TEXT}, {"line", KL_INTEGER}, {"function", KL_TEXT}
#define COLUMNS(...) (const struct kl_table_column[]){__VA_ARGS__, {0}}

static const struct kl_table_column *const schemas[KL_FLEET_TABLES] = {
    COLUMNS(ID, {"path", KL_TEXT}, {"source", KL_TEXT}, {"job", KL_TEXT}, {"script", KL_TEXT},
            {"rank", KL_INTEGER}, {"host", KL_TEXT}, {"pid", KL_INTEGER}, {"started", KL_TIMESTAMP},
            {"duration_ns", KL_INTEGER}, {"window_ns", KL_INTEGER}, {"ended", KL_TEXT},
            {"exit_status", KL_INTEGER}, {"pytorch", KL_TEXT}, {"gpu_name", KL_TEXT},
            {"gpu_uuid", KL_TEXT}, {"gpus", KL_INTEGER}, {"gpu_hours", KL_REAL},
            {"gpu_busy_share", KL_REAL}, {"peak_requested_bytes", KL_INTEGER},
            {"peak_reserved_bytes", KL_INTEGER}, {"steps", KL_INTEGER},
            {"median_step_ns", KL_INTEGER}, {"p95_step_ns", KL_INTEGER}, {"events", KL_INTEGER},
            {"launches", KL_INTEGER}, {"graph_launches", KL_INTEGER}, {"driver_allocs", KL_INTEGER},
            {"tensor_allocs", KL_INTEGER}, {"lost_events", KL_INTEGER}, {"tracing_share", KL_REAL},
            {"verdict", KL_TEXT}, {"signal", KL_INTEGER},
            {"run_peak_requested_bytes", KL_INTEGER}, {"run_peak_reserved_bytes", KL_INTEGER},
            {"run_ooms", KL_INTEGER}, {"mean_step_ns", KL_INTEGER}, {"step_source", KL_TEXT},
            {"step_range", KL_TEXT}, {"useful_share", KL_REAL}, {"loop_ns", KL_INTEGER},
            {"parameters_bytes", KL_INTEGER}, {"gradients_bytes", KL_INTEGER},
            {"optimizer_bytes", KL_INTEGER}, {"activations_bytes", KL_INTEGER},
            {"temporaries_bytes", KL_INTEGER}, {"other_bytes", KL_INTEGER},
            {"flops_per_step", KL_REAL}, {"recomputed_flops_per_step", KL_REAL},
            {"flops_per_second", KL_REAL}, {"mfu", KL_REAL}, {"roof_share", KL_REAL},
            {"products_share", KL_REAL}, {"attention_share", KL_REAL},
            {"elementwise_share", KL_REAL}, {"conversions_share", KL_REAL},
            {"optimizer_share", KL_REAL}, {"recomputation_share", KL_REAL},
            {"other_kernels_share", KL_REAL}),
    COLUMNS(ID, {"step", KL_INTEGER}, {"time", KL_TIMESTAMP}, {"length_ns", KL_INTEGER},
            {"launches", KL_INTEGER}, {"tensor_allocs", KL_INTEGER}, {"live_bytes", KL_INTEGER},
            {"reserved_bytes", KL_INTEGER}, {"interrupted_ns", KL_INTEGER}, {"idle_ns", KL_INTEGER}),
    COLUMNS(ID, {"device", KL_INTEGER}, {"kernel", KL_TEXT}, PLACE, {"runs", KL_INTEGER},
            {"gpu_ns", KL_INTEGER}, {"evidence", KL_TEXT}),
    COLUMNS(ID, {"device", KL_INTEGER}, PLACE, {"tensor_allocs", KL_INTEGER},
            {"allocated_bytes", KL_INTEGER}, {"peak_blocks", KL_INTEGER}, {"peak_bytes", KL_INTEGER}),
    COLUMNS(ID, {"device", KL_INTEGER}, {"rule", KL_TEXT}, {"severity", KL_TEXT},
            {"evidence", KL_TEXT}, {"cause", KL_TEXT}, PLACE, {"kernel", KL_TEXT},
            {"gain_share", KL_REAL}, {"gain_bytes", KL_INTEGER}, {"gpu_hours_lost", KL_REAL},
            {"title", KL_TEXT}, {"advice", KL_TEXT}, {"reason", KL_TEXT}),
    COLUMNS(ID, {"kind", KL_TEXT}, {"start_ns", KL_INTEGER}, {"time", KL_TIMESTAMP},
            {"duration_ns", KL_INTEGER}, {"gpu_hours", KL_REAL}, {"steps", KL_INTEGER},
            {"in_loop", KL_INTEGER}, {"overwritten", KL_INTEGER}, {"evidence", KL_TEXT}, PLACE),
    COLUMNS(ID, {"name", KL_TEXT}, {"count", KL_INTEGER}, {"total_ns", KL_INTEGER},
            {"median_ns", KL_INTEGER}, {"p99_ns", KL_INTEGER}),
    COLUMNS(ID, {"ns", KL_INTEGER}, {"duration_ns", KL_INTEGER}, {"thread", KL_INTEGER},
            {"device", KL_INTEGER}, {"kind", KL_TEXT}, {"op", KL_TEXT}, {"ran", KL_INTEGER},
            {"stream", KL_INTEGER}, {"address", KL_INTEGER}, {"bytes", KL_INTEGER},
            {"kernel", KL_TEXT}, PLACE),
};
// clang-format on

struct row {
    uint64_t key;
    unsigned device;
    const char *kernel;
    struct kl_place place;
    double value[4];
};

struct writer {
    const char *id;
    struct kl_loaded_trace loaded;
    struct kl_parquet *table[KL_FLEET_TABLES];
    struct kl_table sites;
    struct kl_counts at_step;
    struct kl_step_end step;
};

static struct kl_parquet *begin_row(const struct writer *writer, enum kl_fleet_table which)
{
    kl_cell_text(writer->table[which], writer->id);
    return writer->table[which];
}

static struct row *row_of(struct writer *writer, struct kl_table *rows, unsigned device,
                          uint32_t stack, const char *kernel)
{
    struct kl_site site = kl_site_of(&writer->loaded.sites, stack);
    uint64_t key = kl_hash_mix(kl_hash_mix(0, site.key), device);
    struct row *row = kl_table_get(rows, kernel ? kl_hash_bytes(key, kernel, strlen(kernel)) : key);
    row->device = device;
    row->kernel = kernel;
    row->place = site.place;
    return row;
}

static void put_field(struct kl_parquet *table, const struct kl_record *record, const char *name)
{
    for (unsigned field = 0; field < record->field_count && field <= KL_BYTES; field++) {
        const char *own = kl_field_name(record, field).name;
        if (own && strcmp(own, name) == 0 && (record->field[field] || field == KL_STREAM)) {
            kl_cell_integer(table, (int64_t)record->field[field]);
            return;
        }
    }
    kl_cell_number(table, NAN);
}

static void put_event(struct writer *writer, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    struct kl_parquet *table = begin_row(writer, KL_EVENTS_TABLE);
    struct kl_site site = kl_site_of(&writer->loaded.sites, record->stack);
    struct kl_field_name second = kl_field_name(record, KL_LAUNCH_KERNEL);
    kl_cell_integer(table, event->ns);
    kl_cell_integer(table, event->duration_ns);
    kl_cell_integer(table, event->thread);
    kl_cell_number(table, kl_if_known(record->device != KL_NO_DEVICE, record->device));
    kl_cell_text(table, kl_kind_name(record));
    kl_cell_text(table, kl_op_name(record));
    kl_cell_integer(table, kl_record_ran(record));
    put_field(table, record, "stream");
    put_field(table, record, "address");
    put_field(table, record, "bytes");
    kl_cell_text(table, second.name && second.form == KL_FORM_KERNEL
                            ? kl_kernel_name(&writer->loaded.sites,
                                             (uint32_t)record->field[KL_LAUNCH_KERNEL], false)
                            : NULL);
    kl_cell_place(table, &site.place);
}

static void follow(void *context, const struct kl_model *model, const struct kl_event *event)
{
    struct writer *writer = context;
    const struct kl_record *record = &event->record;
    if (kl_follow_steps(&writer->step, model->run, event)) {
        kl_put_step_row(writer->table[KL_STEPS_TABLE], writer->id, model, &writer->step,
                        &writer->at_step);
        writer->at_step = model->run->counts;
    }
    if (record->kind == KL_ALLOCATOR &&
        (record->op == KL_TENSOR_ALLOC || record->op == KL_REPORTED_ALLOC)) {
        struct row *row = row_of(writer, &writer->sites, record->device, record->stack, NULL);
        row->value[0] += 1;
        row->value[1] +=
            (double)record->field[record->op == KL_TENSOR_ALLOC ? KL_BYTES : KL_BLOCK_BYTES];
    }
    if (writer->table[KL_EVENTS_TABLE])
        put_event(writer, event);
}

static void put_kernels(struct writer *writer, const struct kl_device_model *device)
{
    struct kl_table weights = kl_time_by_stack(&writer->loaded, device);
    struct kl_table rows = KL_TABLE_OF(struct row);
    bool is_exact =
        kl_time_view_of(writer->loaded.trace, writer->loaded.model->run, device->time).basis ==
        KL_BASIS_EXACT;
    for (size_t index = 0; index < weights.count; index++) {
        const struct kl_flame_row *weight = kl_table_at(&weights, index);
        struct row *row = row_of(writer, &rows, device->index, weight->stack, weight->leaf);
        row->value[0] += weight->count;
        row->value[1] += weight->amount;
    }
    for (size_t index = 0; index < rows.count; index++) {
        const struct row *row = kl_table_at(&rows, index);
        struct kl_parquet *table = begin_row(writer, KL_KERNELS_TABLE);
        kl_cell_integer(table, device->index);
        kl_cell_text(table, row->kernel);
        kl_cell_place(table, &row->place);
        kl_cell_number(table, row->value[0]);
        kl_cell_number(table, row->value[1]);
        kl_cell_text(table, kl_evidence_names[is_exact ? KL_MEASURED : KL_ESTIMATED]);
    }
    kl_table_free(&weights);
    kl_table_free(&rows);
}

static void put_devices(struct writer *writer)
{
    for (unsigned index = 0; index < KL_MAX_DEVICES; index++) {
        const struct kl_device_model *device = writer->loaded.model->device[index];
        if (!device)
            continue;
        struct kl_table weights = kl_memory_by_stack(&writer->loaded, device);
        for (size_t place = 0; place < weights.count; place++) {
            const struct kl_flame_row *weight = kl_table_at(&weights, place);
            struct row *row = row_of(writer, &writer->sites, index, weight->stack, NULL);
            row->value[2] += weight->count;
            row->value[3] += weight->amount;
        }
        kl_table_free(&weights);
        put_kernels(writer, device);
    }
    for (size_t index = 0; index < writer->sites.count; index++) {
        const struct row *row = kl_table_at(&writer->sites, index);
        struct kl_parquet *table = begin_row(writer, KL_SITES_TABLE);
        kl_cell_integer(table, row->device);
        kl_cell_place(table, &row->place);
        for (size_t value = 0; value < KL_COUNT(row->value); value++)
            kl_cell_number(table, row->value[value]);
    }
}

/* The whole run, of which the file may hold only the end; or else the window asked for. */
static double duration_of(const struct kl_summary *process)
{
    if (process->coverage.has_header && !process->coverage.is_limited)
        return fmax((double)process->end.heartbeat_ns, (double)process->run.last_ns);
    return kl_if_known(kl_provides(&process->source, KL_TIMES),
                       (double)(process->run.last_ns - process->run.first_ns));
}

/* What a finding's gain is a share of. An older file does not say what its overwritten part was,
 * and that is then taken to be more of the loop. */
static double loop_ns_of(const struct kl_summary *process)
{
    const struct kl_phase_summary *phases = process->phases;
    bool is_unnamed = phases->count > 1 && phases->item[0].is_overwritten &&
                      phases->item[0].kind == KL_PHASE_OTHER && !phases->item[1].is_overwritten;
    return kl_if_known(phases->loop_ns,
                       (double)(phases->loop_ns + (is_unnamed ? phases->item[0].ns : 0)));
}

static double metric_of(const struct kl_finding *finding, const char *name)
{
    const struct kl_metric *metric = kl_metric_of(&finding->metrics, name);
    return metric ? metric->number : NAN;
}

static void put_finding(const struct writer *writer, const struct kl_summary *process,
                        const struct kl_finding *finding)
{
    struct kl_parquet *table = begin_row(writer, KL_FINDINGS_TABLE);
    const struct kl_metric *cause = kl_metric_of(&finding->metrics, "cause");
    const struct kl_metric *reason = kl_metric_of(&finding->metrics, "reason");
    kl_cell_integer(table, finding->device);
    kl_cell_text(table, finding->rule);
    kl_cell_text(table, kl_severity_names[finding->severity]);
    kl_cell_text(table, kl_evidence_names[finding->evidence]);
    kl_cell_text(table, cause ? cause->text : NULL);
    kl_cell_place(table, &finding->site.place);
    kl_cell_text(table, finding->kernel);
    kl_cell_number(table, metric_of(finding, "gain_share"));
    kl_cell_number(table, metric_of(finding, "gain_bytes"));
    kl_cell_number(table, metric_of(finding, "gain_share") * loop_ns_of(process) / KL_HOUR_NS);
    kl_cell_text(table, finding->title);
    kl_cell_text(table, finding->advice);
    kl_cell_text(table, reason ? reason->text : NULL);
}

/* The outermost file of the user's own: what stays the same from one run of a job to the next. */
static const char *script_of(struct kl_loaded_trace *loaded)
{
    const char *script = NULL;
    const struct kl_name *frame = NULL;
    for (uint32_t stack = loaded->model->run->last_activity.last_stack;
         (frame = kl_frame(&loaded->trace->names, stack)); stack = frame->frame.caller) {
        struct kl_place place = kl_place_of(&loaded->sites, stack);
        script = kl_is_users(&loaded->sites, &place) ? place.file : script;
    }
    return script;
}

static double count_gpus(const struct kl_summary *process)
{
    double gpus = 0;
    for (size_t index = 0; index < process->device_count; index++)
        gpus += process->device[index].launches > 0;
    return kl_if_known(kl_provides(&process->source, KL_DRIVER_CALLS), gpus);
}

static void put_gpus(struct kl_parquet *table, const struct kl_summary *process)
{
    const struct kl_device_summary *device = kl_main_device(process);
    double requested = NAN;
    double reserved = NAN;
    for (size_t index = 0; index < process->device_count; index++) {
        requested = fmax(requested, process->device[index].memory.peak_requested_bytes);
        reserved = fmax(reserved, process->device[index].memory.peak_reserved_bytes);
    }
    kl_cell_text(table, device ? device->name : NULL);
    kl_cell_text(table, device ? device->uuid : NULL);
    kl_cell_number(table, count_gpus(process));
    kl_cell_number(table, count_gpus(process) * duration_of(process) / KL_HOUR_NS);
    kl_cell_number(table, device ? device->busy_share : NAN);
    kl_cell_number(table, requested);
    kl_cell_number(table, reserved);
}

static void put_computing(struct kl_parquet *table, const struct kl_device_summary *device)
{
    const struct kl_compute_summary *compute = device ? device->compute : NULL;
    kl_cell_number(table, compute ? compute->flops_per_step : NAN);
    kl_cell_number(table, compute ? compute->recomputed_flops_per_step : NAN);
    kl_cell_number(table, compute ? compute->flops_per_second : NAN);
    kl_cell_number(table, compute ? compute->mfu : NAN);
    kl_cell_number(table, compute ? compute->roof_share : NAN);
    for (unsigned part = 0; part < KL_COMPUTE_PARTS; part++)
        kl_cell_number(table, compute ? compute->share[part] : NAN);
}

static void put_process(struct writer *writer, const struct kl_report *report)
{
    const struct kl_summary *process = report->processes.item;
    const struct kl_counts *counts = &process->run.counts;
    struct kl_parquet *table = begin_row(writer, KL_PROCESSES_TABLE);
    kl_cell_text(table, process->path);
    kl_cell_text(table, process->source.name);
    kl_cell_text(table, *process->job.name ? process->job.name : NULL);
    kl_cell_text(table, script_of(&writer->loaded));
    kl_cell_number(table, kl_if_known(process->rank >= 0, process->rank));
    kl_cell_text(table, process->coverage.has_header ? process->identity.host : NULL);
    kl_cell_number(table, kl_if_known(process->identity.pid, process->identity.pid));
    kl_cell_time(table, writer->loaded.trace, 0);
    kl_cell_number(table, duration_of(process));
    kl_cell_number(table, kl_if_known(kl_provides(&process->source, KL_TIMES),
                                      (double)(process->run.last_ns - process->run.first_ns)));
    kl_cell_text(table, kl_ending_names[process->end.ending]);
    kl_cell_number(table, kl_if_known(process->end.exit_status >= 0, process->end.exit_status));
    kl_cell_text(table, process->fact[KL_FACT_TORCH_VERSION]);
    put_gpus(table, process);
    kl_cell_number(table, (double)process->steps.count);
    kl_cell_number(table, process->steps.median_ns);
    kl_cell_number(table, process->steps.p95_ns);
    kl_cell_number(table, (double)counts->events);
    kl_cell_number(table, kl_if_known(kl_provides(&process->source, KL_DRIVER_CALLS),
                                      (double)counts->launches));
    kl_cell_number(table, kl_if_known(kl_provides(&process->source, KL_DRIVER_CALLS),
                                      (double)counts->graph_launches));
    kl_cell_number(table, kl_if_known(kl_provides(&process->source, KL_DRIVER_CALLS),
                                      (double)counts->driver_allocs));
    kl_cell_number(table, kl_if_known(kl_provides(&process->source, KL_ALLOCATOR_EVENTS),
                                      (double)counts->tensor_allocs));
    kl_cell_number(
        table, kl_if_known(process->coverage.has_header, (double)process->coverage.lost_events));
    kl_cell_number(table, process->run.cost_share);
    kl_cell_text(table, report->verdict);
    kl_cell_number(table, kl_if_known(process->end.signal, process->end.signal));
    kl_cell_number(table, process->whole_run->peak_requested_bytes);
    kl_cell_number(table, process->whole_run->peak_reserved_bytes);
    kl_cell_number(table, process->whole_run->ooms);
    kl_cell_number(table, process->steps.mean_ns);
    kl_cell_text(table, process->steps.source);
    kl_cell_text(table, process->steps.range);
    kl_cell_number(table, process->phases->useful_share);
    kl_cell_number(table, loop_ns_of(process));
    const struct kl_memory_summary *fullest = kl_fullest_memory(process, NULL);
    for (unsigned role = 0; role < KL_MEMORY_ROLES; role++)
        kl_cell_number(table, fullest ? fullest->peak_role_bytes[role] : NAN);
    put_computing(table, kl_main_device(process));
}

const char *kl_render_tables(FILE *const files[KL_FLEET_TABLES], const char *path, const char *id,
                             struct kl_window window, struct kl_symbol_cache *symbols,
                             struct kl_arena *arena)
{
    struct writer writer = {id, .sites = KL_TABLE_OF(struct row)};
    struct kl_model_options options = {.symbols = symbols, .on_event = follow, .context = &writer};
    for (unsigned which = 0; which < KL_FLEET_TABLES && files[which]; which++)
        writer.table[which] = kl_parquet_open(files[which], schemas[which]);
    const char *error = kl_load_trace(&writer.loaded, path, window, options, arena);
    if (!error) {
        struct kl_report report = {0};
        kl_report_analyze(&report, &writer.loaded, path);
        kl_report_conclude(&report);
        put_process(&writer, &report);
        put_devices(&writer);
        const struct kl_summary *process = report.processes.item;
        if (process->phases->is_known)
            kl_put_phase_rows(writer.table[KL_PHASES_TABLE], id, &writer.loaded,
                              count_gpus(process));
        kl_put_range_rows(writer.table[KL_RANGES_TABLE], id, process->phases);
        for (size_t index = 0; index < report.findings.count; index++)
            put_finding(&writer, process, &report.findings.item[index]);
        kl_report_free(&report);
        kl_unload_trace(&writer.loaded);
    }
    for (unsigned which = 0; which < KL_FLEET_TABLES && files[which]; which++)
        kl_parquet_close(writer.table[which]);
    kl_table_free(&writer.sites);
    return error;
}

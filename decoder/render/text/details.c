/* Beyond the first screen: every finding, every process, and the memory breakdown at a chosen
 * moment. */
#include <math.h>

#include "decoder/findings/wording.h"
#include "decoder/render/text/compute.h"
#include "decoder/render/text/kernels.h"
#include "decoder/render/text/phases.h"
#include "decoder/render/text/time.h"
#include "decoder/render/text/whole_run.h"

static void put_heading(struct kl_writer *writer, const char *text)
{
    kl_put_gap(writer);
    kl_terminal_heading(&writer->page, kl_format(writer->arena, "== %s", text));
}

static void put_finding(struct kl_writer *writer, const struct kl_finding *finding)
{
    struct kl_report *report = writer->report;
    const struct kl_place *place = &finding->site.place;
    put_heading(writer,
                kl_format(writer->arena, "%s%s (%s, %s)", kl_finding_prefix(report, finding),
                          finding->rule, kl_severity_names[finding->severity],
                          kl_evidence_names[finding->evidence]));
    kl_terminal_paragraph(&writer->page, "", 0, finding->title);
    kl_put_evidence_table(writer, &finding->table, KL_MAX_BLAMED_LINES);
    kl_put_gap(writer);
    if (place->line)
        kl_put(writer, "Line",
               kl_format(writer->arena, "%s:%u in %s", place->file, place->line,
                         place->function ? place->function : "an unknown function"));
    if (finding->kernel)
        kl_put(writer, "Kernel", finding->kernel);
    kl_put(writer, "Do this", finding->advice);
    if (finding->wont_help)
        kl_put(writer, "Won't help", finding->wont_help);
}

static const char *bytes_text(struct kl_writer *writer, double bytes)
{
    return isnan(bytes) ? "unknown" : kl_keep(writer->arena, kl_bytes_clamped(bytes).text);
}

static void put_breakdowns(struct kl_writer *writer, const struct kl_summary *process)
{
    for (size_t index = 0; index < process->device_count; index++) {
        const struct kl_gpu_breakdown *breakdown = process->device[index].memory.breakdown;
        if (!breakdown)
            continue;
        kl_put_evidence_table(writer, &breakdown->table, KL_MAX_BLAMED_LINES);
        for (size_t table = 0; table < KL_COUNT(breakdown->tensors->tables); table++)
            kl_put_evidence_table(writer, &breakdown->tensors->tables[table], KL_MAX_BLAMED_LINES);
    }
}

static void put_process(struct kl_writer *writer, const struct kl_summary *process)
{
    const struct kl_counts *counts = &process->run.counts;
    put_heading(writer, kl_describe_process(writer, process));
    kl_put(writer, "File", process->path);
    if (kl_provides(&process->source, KL_DRIVER_CALLS | KL_ALLOCATOR_EVENTS))
        kl_put(
            writer, "Calls",
            kl_format(writer->arena,
                      "%s launches, %s graph launches, %s copies, %s synchronizations, %s driver "
                      "allocations, %s tensor allocations; %s failed",
                      kl_number((double)counts->launches).text,
                      kl_number((double)counts->graph_launches).text,
                      kl_number((double)counts->copies).text, kl_number((double)counts->syncs).text,
                      kl_number((double)counts->driver_allocs).text,
                      kl_number((double)counts->tensor_allocs).text,
                      kl_number((double)counts->failed_calls).text));
    if (process->steps.steady)
        kl_put(writer, "Steps",
               kl_format(writer->arena, "%s; after warm-up, median %s, p95 %s and mean %s",
                         kl_number((double)process->steps.count).text,
                         kl_time(process->steps.median_ns).text,
                         kl_time(process->steps.p95_ns).text,
                         kl_time(process->steps.mean_ns).text));
    if (process->run.held_ns > 0)
        kl_put(writer, "Counters",
               kl_format(writer->arena, "read for %s launches, which paused the job for %s",
                         kl_number(process->run.measured_launches).text,
                         kl_time(process->run.held_ns).text));
    if (process->settings && *process->settings)
        kl_put(writer, "Settings", process->settings);
    for (size_t index = 0;
         index < process->device_count && kl_provides(&process->source, KL_ALLOCATOR_EVENTS);
         index++) {
        const struct kl_device_summary *device = &process->device[index];
        kl_put(
            writer, kl_format(writer->arena, "GPU %u", device->index),
            kl_format(writer->arena, "peak requested %s, reserved %s, of %s; busy %s",
                      bytes_text(writer, device->memory.peak_requested_bytes),
                      bytes_text(writer, device->memory.peak_reserved_bytes),
                      bytes_text(writer, device->memory.total_bytes),
                      isnan(device->busy_share) ? "unknown" : kl_percent(device->busy_share).text));
    }
    kl_put_calls(writer, process, "", SIZE_MAX);
    kl_put_whole_run(writer, process->whole_run);
    for (size_t index = 0; index < process->note_count; index++)
        kl_put(writer, "Note", process->note[index]);
    kl_put_phases(writer, process->phases);
    for (size_t index = 0; index < process->device_count; index++) {
        if (process->device[index].time)
            kl_put_time_summary(writer, process->device[index].time);
        kl_put_compute_summary(writer, process->device[index].compute);
        kl_put_kernel_summary(writer, &process->device[index]);
    }
    put_breakdowns(writer, process);
}

void kl_put_moment(struct kl_writer *writer)
{
    const struct kl_report *report = writer->report;
    writer->spaced = true;
    for (size_t index = 0; index < report->processes.count; index++) {
        if (index)
            kl_put_gap(writer);
        kl_terminal_paragraph(&writer->page, "", 0,
                              kl_describe_process(writer, &report->processes.item[index]));
        put_breakdowns(writer, &report->processes.item[index]);
    }
    kl_put_gap(writer);
    kl_put_next(writer, "report");
}

void kl_put_details(struct kl_writer *writer)
{
    const struct kl_report *report = writer->report;
    writer->spaced = true;
    for (size_t index = 0; index < report->findings.count; index++)
        put_finding(writer, &report->findings.item[index]);
    for (size_t index = 0; index < report->processes.count; index++)
        put_process(writer, &report->processes.item[index]);
    kl_put_gap(writer);
    kl_put_next(writer, "dump --last 20");
}

#include <math.h>

#include "decoder/findings/kernels/roofline.h"
#include "decoder/findings/wording.h"
#include "decoder/render/kernel_figures.h"
#include "decoder/render/text/kernels.h"

enum {
    SHOWN = 10,
    SHOWN_KERNELS = 4,
    NAME_COLUMNS = 48,
};

static bool lacks_alike(const struct kl_score *one, const struct kl_score *other)
{
    return !one->text && !other->text && strcmp(one->reason, other->reason) == 0;
}

/* Only what was measured. `--all` has the rest, each with its reason. */
void kl_put_scorecard_briefly(struct kl_writer *writer, const struct kl_device_summary *device)
{
    const char *text = "";
    bool needs_counters = false;
    for (const struct kl_score *score = device->score; score < device->score + KL_SCORES; score++) {
        if (score->text)
            text = kl_format(writer->arena, "%s%s%s %s", text, *text ? "; " : "", score->label,
                             score->text);
        else
            needs_counters |= strcmp(score->reason, KL_NEEDS_COUNTERS) == 0;
    }
    if (needs_counters)
        text = *text ? kl_format(writer->arena, "%s; more with KERNALIN_MODE=counters", text)
                     : "needs KERNALIN_MODE=counters";
    if (*text)
        kl_put(writer, "Scorecard", kl_format(writer->arena, "%s.", text));
}

static void put_scorecard(struct kl_writer *writer, const struct kl_device_summary *device)
{
    kl_put_gap(writer);
    kl_terminal_line(&writer->page, kl_format(writer->arena, "Scorecard (GPU %u)", device->index));
    for (const struct kl_score *score = device->score; score < device->score + KL_SCORES; score++) {
        bool repeats = score > device->score && lacks_alike(score - 1, score);
        kl_terminal_item(
            &writer->page,
            kl_format(writer->arena, "%-20s%-13s%s", score->rule,
                      score->text ? kl_status_names[score->status] : "unavailable",
                      score->text ? score->text : (repeats ? "as above" : score->reason)));
    }
}

static const char *name_of(struct kl_writer *writer, const struct kl_kernel_stats *stats,
                           size_t most)
{
    return stats->name ? kl_clip(writer->arena, stats->name, most) : "an unnamed kernel";
}

static const char *share_text(struct kl_writer *writer, double share)
{
    return isnan(share) ? "?" : kl_keep(writer->arena, kl_percent(share).text);
}

static const char *limiter_text(struct kl_writer *writer, const struct kl_kernel_stats *stats)
{
    static const char *const reasons[KL_WITHHELD_KINDS] = {
        NULL, "not measured", "in a graph", "too short", "uneven", "only waits"};
    if (stats->withheld != KL_JUDGED)
        return reasons[stats->withheld];
    return kl_format(writer->arena, "%s %s%s",
                     stats->limiter == KL_BY_L1 ? "L1/shared" : kl_limiter_label(stats->limiter),
                     kl_percent(stats->roof_share).text, kl_is_fully_tuned(stats) ? "*" : "");
}

void kl_put_limiters(struct kl_writer *writer, const struct kl_kernel_list *kernels, size_t most)
{
    bool has_roof = false;
    kl_put_gap(writer);
    kl_terminal_line(
        &writer->page,
        kl_format(writer->arena,
                  "Kernels by limiter (share of the %s, then limiter and its share of peak)",
                  kernels->shares_are_of_work ? "work" : "time"));
    for (const struct kl_kernel_stats *stats = kernels->stats;
         stats < kernels->stats + kernels->count && stats < kernels->stats + most; stats++) {
        has_roof |= kl_is_fully_tuned(stats);
        kl_terminal_item(&writer->page,
                         kl_format(writer->arena, "%4s  %-15s %s at %s",
                                   share_text(writer, stats->share), limiter_text(writer, stats),
                                   name_of(writer, stats, NAME_COLUMNS),
                                   kl_where(writer->arena, &stats->site.place)));
    }
    if (has_roof)
        kl_terminal_item(&writer->page,
                         "* Within 20% of peak: stop tuning; only doing less work helps.");
}

void kl_put_kernel_summary(struct kl_writer *writer, const struct kl_device_summary *device)
{
    const double *share = device->pm_sample_share;
    if (device->kernels->withheld_share[KL_JUDGED] > 0)
        kl_put_limiters(writer, device->kernels, SHOWN);
    put_scorecard(writer, device);
    if (device->pm_sample_ns > 0)
        kl_put(writer, "PM samples",
               kl_format(writer->arena, "over %s, of peak: DRAM %s, SMs %s, Tensor Cores %s",
                         kl_time(device->pm_sample_ns).text,
                         share_text(writer,
                                    share[KL_PM_SAMPLE_DRAM_READ] + share[KL_PM_SAMPLE_DRAM_WRITE]),
                         share_text(writer, share[KL_PM_SAMPLE_SM]),
                         share_text(writer, share[KL_PM_SAMPLE_TENSOR])));
}

static void put_figure(struct kl_writer *writer, struct kl_shown_figure figure, const char *remark)
{
    struct kl_arena *arena = writer->arena;
    const char *text = NULL;
    if (isnan(figure.value))
        return;
    if (figure.form == KL_AS_SHARE)
        text = share_text(writer, figure.value);
    else if (figure.form == KL_AS_BYTES)
        text = kl_keep(arena, kl_bytes_clamped(figure.value).text);
    else if (figure.form == KL_AS_NUMBER)
        text = figure.value < 100 ? kl_format(arena, "%.3g", figure.value)
                                  : kl_keep(arena, kl_number(figure.value).text);
    else
        text = kl_format(arena, "%s %s", kl_number(figure.value / 1e9).text,
                         figure.form == KL_AS_BYTE_RATE ? "GB/s" : "GFLOP/s");
    kl_terminal_item(&writer->page,
                     kl_format(arena, "%-28s%16s%s%s", figure.label, text,
                               remark ? "   limited by " : "", remark ? remark : ""));
}

static const char *verdict_of(struct kl_writer *writer, const struct kl_kernel_stats *stats)
{
    static const char *const reasons[KL_WITHHELD_KINDS] = {
        NULL,
        "Not all counters were read; record 12 launches or more with KERNALIN_MODE=counters.",
        "Kernels are not measured within a CUDA graph; run 12 steps without it first.",
        "The kernel takes under 20 us, which is too short to judge.",
        "The kernel's launches differ too much to be compared.",
        "The kernel waits for other GPUs or for a clock, so it is not measured."};
    if (stats->withheld != KL_JUDGED)
        return reasons[stats->withheld];
    if (stats->limiter == KL_BY_LATENCY)
        return kl_format(writer->arena, "Latency: no unit is above %s of its peak.",
                         kl_percent(stats->roof_share).text);
    const char *remark = stats->is_wasteful ? " Part of that load is waste." : "";
    return kl_format(writer->arena, "%s, %s below its peak.%s", kl_limiter_label(stats->limiter),
                     kl_percent(1 - stats->roof_share).text,
                     kl_is_fully_tuned(stats) ? " Stop tuning: only doing less work helps."
                                              : remark);
}

static const char *dimensions_text(struct kl_writer *writer, uint64_t packed)
{
    return kl_format(writer->arena, "%u x %u x %u", kl_dim(packed, 0), kl_dim(packed, 1),
                     kl_dim(packed, 2));
}

static void put_stats(struct kl_writer *writer, const char *prefix,
                      const struct kl_kernel_list *kernels, const struct kl_kernel_stats *stats)
{
    struct kl_arena *arena = writer->arena;
    struct kl_shown_figure figures[KL_SHOWN_FIGURES];
    kl_terminal_paragraph(
        &writer->page, "==", 3,
        kl_format(arena, "%s%s", prefix, name_of(writer, stats, KL_MAX_STRING_BYTES)));
    kl_put(writer, "Line", kl_site_text(arena, &stats->site));
    kl_put(writer, "Launch",
           kl_format(arena, "grid %s, block %s%s", dimensions_text(writer, stats->launch.grid),
                     dimensions_text(writer, stats->launch.block),
                     stats->is_in_graph ? ", in a CUDA graph" : ""));
    if (!isnan(stats->share))
        kl_put(writer, "Time",
               kl_format(arena, "%s runs of %s: %s of the %s", kl_number(stats->runs).text,
                         kl_time(stats->ns).text, kl_percent(stats->share).text,
                         kernels->shares_are_of_work ? "GPU's work" : "time"));
    kl_put(writer, "Limiter", verdict_of(writer, stats));
    kl_terminal_line(&writer->page, "Static");
    put_figure(writer, (struct kl_shown_figure){NULL, "registers", KL_AS_NUMBER, stats->registers},
               NULL);
    put_figure(
        writer,
        (struct kl_shown_figure){NULL, "shared memory per block", KL_AS_BYTES, stats->shared_bytes},
        NULL);
    put_figure(
        writer,
        (struct kl_shown_figure){NULL, "local memory per thread", KL_AS_BYTES, stats->local_bytes},
        NULL);
    put_figure(writer,
               (struct kl_shown_figure){NULL, "theoretical occupancy", KL_AS_SHARE,
                                        stats->occupancy.share},
               stats->occupancy.limiter);
    put_figure(writer, (struct kl_shown_figure){NULL, "waves", KL_AS_NUMBER, stats->waves}, NULL);
    if (stats->measured_launches > 0)
        kl_terminal_line(&writer->page, kl_format(arena, "Measured, over %s launches",
                                                  kl_number(stats->measured_launches).text));
    kl_list_figures(stats, figures);
    for (size_t index = 0; index < KL_SHOWN_FIGURES; index++)
        put_figure(writer, figures[index], NULL);
    kl_put_gap(writer);
}

static void put_its_findings(struct kl_writer *writer)
{
    const struct kl_report *report = writer->report;
    for (size_t index = 0; index < report->findings.count; index++) {
        const struct kl_finding *finding = &report->findings.item[index];
        bool is_its = false;
        for (size_t line = 0; line < finding->table.blamed_line_count; line++) {
            const struct kl_metric *kernel =
                kl_metric_of(&finding->table.blamed_line[line].metrics, "kernel");
            is_its |=
                kernel && kl_is_chosen(report, &(struct kl_kernel_stats){.name = kernel->text});
        }
        if (!is_its)
            continue;
        kl_put(writer, finding->severity == KL_INFO ? "Minor" : "Warning", finding->title);
        kl_put(writer, "Do this", finding->advice);
    }
}

void kl_put_chosen_kernels(struct kl_writer *writer)
{
    struct kl_report *report = writer->report;
    size_t most = writer->options->everything ? SIZE_MAX : SHOWN_KERNELS;
    size_t count = 0;
    writer->spaced = true;
    for (const struct kl_summary *process = report->processes.item;
         process < report->processes.item + report->processes.count; process++) {
        for (size_t device = 0; device < process->device_count; device++) {
            const struct kl_kernel_list *kernels = process->device[device].kernels;
            for (size_t index = 0; index < kernels->count; index++) {
                if (kl_is_chosen(report, &kernels->stats[index]) && count++ < most)
                    put_stats(writer, kl_process_prefix(report, process), kernels,
                              &kernels->stats[index]);
            }
        }
    }
    put_its_findings(writer);
    if (count > most)
        kl_put(writer, "Left out",
               kl_format(writer->arena,
                         "%zu launch configuration%s with less GPU time, shown with --all.",
                         count - most, kl_plural(count - most)));
    kl_put_next(writer, "report");
}

#include "decoder/render/text/compute.h"

#include <math.h>

#include "decoder/findings/wording.h"

void kl_put_computing_briefly(struct kl_writer *writer, const struct kl_compute_summary *summary)
{
    if (kl_knows_computing(summary))
        kl_put(writer, "Computing", kl_computing_text(writer->arena, summary));
}

static void put_flops(struct kl_writer *writer, const struct kl_compute_summary *summary)
{
    struct kl_arena *arena = writer->arena;
    if (summary->why_no_flops) {
        kl_put(writer, "FLOPs", kl_format(arena, "unknown: %s.", summary->why_no_flops));
        return;
    }
    const char *text = kl_format(arena, "%s%s/s", summary->lacks_some_flops ? "at least " : "",
                                 kl_flops(summary->flops_per_second).text);
    if (!isnan(summary->flops_per_step))
        text = kl_format(arena, "%s, %s per step", text, kl_flops(summary->flops_per_step).text);
    if (!isnan(summary->mfu))
        text = kl_format(arena, "%s; MFU %s of the %s peak of %s/s", text,
                         kl_percent(summary->mfu).text, kl_precision_names[summary->peak_precision],
                         kl_flops(summary->peak_flops_per_second).text);
    if (summary->recomputed_flops_per_step > 0)
        text = kl_format(arena, "%s; %s more per step are recomputed", text,
                         kl_flops(summary->recomputed_flops_per_step).text);
    if (summary->recomputed_flops_per_step > 0 && !isnan(summary->hfu))
        text = kl_format(arena, "%s, for an HFU of %s", text, kl_percent(summary->hfu).text);
    kl_put(writer, "FLOPs", kl_format(arena, "%s.", text));
}

static void put_roofline(struct kl_writer *writer, const struct kl_compute_summary *summary)
{
    kl_put_gap(writer);
    kl_terminal_line(&writer->page,
                     "Lines on the roofline (share of the time, then of the peak that binds)");
    for (const struct kl_roofline_line *line = summary->line;
         line < summary->line + summary->line_count; line++)
        kl_terminal_item(&writer->page, kl_format(writer->arena, "%4s %4s %-7s %-11s %s",
                                                  kl_percent(line->time_share).text,
                                                  kl_percent(line->roof_share).text,
                                                  line->is_compute_bound ? "FLOP/s" : "bytes/s",
                                                  kl_compute_part_words[line->part],
                                                  kl_site_text(writer->arena, &line->site)));
}

void kl_put_compute_summary(struct kl_writer *writer, const struct kl_compute_summary *summary)
{
    if (!kl_knows_computing(summary))
        return;
    const double *activity = summary->activity;
    kl_put_evidence_table(writer, &summary->table, 0);
    kl_put_gap(writer);
    put_flops(writer, summary);
    if (!isnan(summary->roof_share))
        kl_put(writer, "Roofline",
               kl_format(writer->arena,
                         "the kernels reach %s of the GPU's peak FLOP/s or bandwidth.",
                         kl_percent(summary->roof_share).text));
    if (!isnan(activity[KL_SM_ACTIVITY]))
        kl_put(writer, "Activity",
               kl_format(writer->arena, "SMs %s, Tensor Cores %s and DRAM %s of the time, by NVML.",
                         kl_percent(activity[KL_SM_ACTIVITY]).text,
                         kl_percent(activity[KL_TENSOR_ACTIVITY]).text,
                         kl_percent(activity[KL_DRAM_ACTIVITY]).text));
    if (summary->line_count)
        put_roofline(writer, summary);
}

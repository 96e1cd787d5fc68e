/* The field names are a promise: docs/json.md. */
#include <math.h>

#include "decoder/findings/kernels/roofline.h"
#include "decoder/render/json/report.h"
#include "decoder/render/kernel_figures.h"
#include "decoder/render/record_names.h"

static void put_dimensions(yajl_gen json, const char *key, uint64_t packed)
{
    kl_json_begin_array(json, key);
    for (unsigned axis = 0; axis < 3; axis++)
        kl_json_count(json, NULL, kl_dim(packed, axis));
    yajl_gen_array_close(json);
}

static void put_counters(yajl_gen json, const struct kl_kernel_stats *stats)
{
    if (stats->measured_launches <= 0) {
        kl_json_null(json, "figures");
        kl_json_null(json, "counters");
        return;
    }
    struct kl_shown_figure figures[KL_SHOWN_FIGURES];
    kl_list_figures(stats, figures);
    kl_json_begin_object(json, "figures");
    for (size_t index = 0; index < KL_SHOWN_FIGURES; index++)
        kl_json_number(json, figures[index].name, figures[index].value);
    yajl_gen_map_close(json);
    kl_json_begin_object(json, "counters");
    for (unsigned counter = 0; counter < KL_COUNTERS; counter++)
        kl_json_number(json,
                       kl_op_name(&(struct kl_record){.kind = KL_COUNTER, .op = (uint8_t)counter}),
                       stats->counter[counter]);
    yajl_gen_map_close(json);
}

static void put_stats(yajl_gen json, const struct kl_kernel_stats *stats)
{
    static const char *const withheld[KL_WITHHELD_KINDS] = {
        NULL, "not-measured", "in-graph", "too-short", "uneven", "collective"};
    kl_json_begin_object(json, NULL);
    kl_json_text(json, "name", stats->name);
    kl_json_text(json, "signature", stats->signature);
    kl_json_site(json, "site", &stats->site);
    put_dimensions(json, "grid", stats->launch.grid);
    put_dimensions(json, "block", stats->launch.block);
    kl_json_flag(json, "in_graph", stats->is_in_graph);
    kl_json_number(json, "runs", stats->runs);
    kl_json_number(json, "mean_ns", round(stats->ns));
    kl_json_number(json, "time_share", stats->share);
    kl_json_number(json, "registers", stats->registers);
    kl_json_number(json, "shared_bytes", stats->shared_bytes);
    kl_json_number(json, "local_bytes", stats->local_bytes);
    kl_json_number(json, "theoretical_occupancy", stats->occupancy.share);
    kl_json_text(json, "occupancy_limiter", stats->occupancy.limiter);
    kl_json_number(json, "waves", stats->waves);
    kl_json_text(json, "evidence",
                 kl_evidence_names[stats->measured_launches > 0 ? KL_MEASURED : KL_STATIC]);
    kl_json_text(json, "withheld", withheld[stats->withheld]);
    kl_json_number(json, "measured_launches", stats->measured_launches);
    kl_json_text(json, "limiter", kl_limiter_name(stats->limiter));
    kl_json_number(json, "roof_share", stats->roof_share);
    put_counters(json, stats);
    yajl_gen_map_close(json);
}

static void put_scorecard(yajl_gen json, const struct kl_score *scores)
{
    kl_json_begin_array(json, "scorecard");
    for (const struct kl_score *score = scores; score < scores + KL_SCORES; score++) {
        kl_json_begin_object(json, NULL);
        kl_json_text(json, "rule", score->rule);
        kl_json_text(json, "status", kl_status_names[score->status]);
        kl_json_text(json, "metric", score->metric);
        kl_json_number(json, "value", score->value);
        kl_json_text(json, "reason", score->reason);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

static void put_pm_samples(yajl_gen json, const struct kl_device_summary *device)
{
    if (device->pm_sample_ns <= 0) {
        kl_json_null(json, "pm_samples");
        return;
    }
    kl_json_begin_object(json, "pm_samples");
    kl_json_number(json, "sampled_ns", device->pm_sample_ns);
    for (unsigned share = 0; share < KL_PM_SAMPLE_SHARES; share++)
        kl_json_number(json, kl_field_name(&(struct kl_record){.kind = KL_PM_SAMPLE}, share).name,
                       device->pm_sample_share[share]);
    yajl_gen_map_close(json);
}

void kl_json_kernel_summary(yajl_gen json, const struct kl_report *report,
                            const struct kl_device_summary *device)
{
    const struct kl_kernel_list *kernels = device->kernels;
    put_scorecard(json, device->score);
    put_pm_samples(json, device);
    kl_json_begin_array(json, "kernels");
    for (size_t index = 0; index < kernels->count; index++) {
        const struct kl_kernel_stats *stats = &kernels->stats[index];
        if (report->kernel ? kl_is_chosen(report, stats)
                           : index < KL_LISTED_KERNELS || stats->measured_launches > 0)
            put_stats(json, stats);
    }
    yajl_gen_array_close(json);
}

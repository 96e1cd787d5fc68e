/* The field names are a promise: docs/json.md. */
#include <math.h>

#include "decoder/render/json/report.h"

static void put_lines(yajl_gen json, const struct kl_compute_summary *summary)
{
    kl_json_begin_array(json, "lines");
    for (const struct kl_roofline_line *line = summary->line;
         line < summary->line + summary->line_count; line++) {
        kl_json_begin_object(json, NULL);
        kl_json_site(json, "site", &line->site);
        kl_json_text(json, "part", kl_compute_part_names[line->part]);
        kl_json_text(json, "operator", line->operator_name);
        kl_json_text(json, "inputs", line->inputs);
        kl_json_number(json, "time_share", line->time_share);
        kl_json_number(json, "flops_per_second", line->flops_per_second);
        kl_json_number(json, "bytes_per_second", line->bytes_per_second);
        kl_json_text(json, "bound", line->is_compute_bound ? "compute" : "memory");
        kl_json_number(json, "roof_share", line->roof_share);
        kl_json_number(json, "ridge_ratio", line->ridge_ratio);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

void kl_json_compute_summary(yajl_gen json, const struct kl_compute_summary *summary)
{
    if (!summary) {
        kl_json_null(json, "compute");
        return;
    }
    kl_json_begin_object(json, "compute");
    kl_json_begin_object(json, "shares");
    for (unsigned part = 0; part < KL_COMPUTE_PARTS; part++)
        kl_json_number(json, kl_compute_part_names[part], summary->share[part]);
    yajl_gen_map_close(json);
    kl_json_number(json, "flops_per_step", summary->flops_per_step);
    kl_json_number(json, "recomputed_flops_per_step", summary->recomputed_flops_per_step);
    kl_json_number(json, "flops_per_second", summary->flops_per_second);
    kl_json_number(json, "peak_flops_per_second", summary->peak_flops_per_second);
    kl_json_text(
        json, "peak_precision",
        isnan(summary->peak_flops_per_second) ? NULL : kl_precision_names[summary->peak_precision]);
    kl_json_number(json, "mfu", summary->mfu);
    kl_json_number(json, "hfu", summary->hfu);
    kl_json_flag(json, "flops_are_lower_bound", summary->lacks_some_flops);
    kl_json_text(json, "why_no_flops", summary->why_no_flops);
    kl_json_number(json, "roof_share", summary->roof_share);
    kl_json_number(json, "sm_activity", summary->activity[KL_SM_ACTIVITY]);
    kl_json_number(json, "tensor_activity", summary->activity[KL_TENSOR_ACTIVITY]);
    kl_json_number(json, "dram_activity", summary->activity[KL_DRAM_ACTIVITY]);
    put_lines(json, summary);
    yajl_gen_map_close(json);
}

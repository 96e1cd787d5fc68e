/* The field names are a promise: docs/json.md. */
#include <math.h>

#include "decoder/render/json/report.h"

static void put_categories(yajl_gen json, const struct kl_time_summary *summary)
{
    kl_json_begin_object(json, "parts_ns");
    for (unsigned category = 0; category < KL_TIME_CATEGORIES; category++)
        kl_json_number(json, kl_category_names[category], round(summary->category_ns[category]));
    yajl_gen_map_close(json);
}

static void put_top(yajl_gen json, const char *key, const struct kl_time_summary *summary,
                    const struct kl_top *top)
{
    if (isnan(summary->work_ns)) {
        kl_json_null(json, key);
        return;
    }
    kl_json_begin_array(json, key);
    for (const struct kl_top_row *item = top->item; item < top->item + top->count; item++) {
        kl_json_begin_object(json, NULL);
        kl_json_text(json, top == &summary->lines ? "kernel" : "name", item->name);
        if (top == &summary->kernels)
            kl_json_text(json, "signature", item->signature);
        if (top != &summary->ranges)
            kl_json_site(json, "site", &item->site);
        kl_json_number(json, "gpu_ns", round(item->ns));
        kl_json_number(json, "backward_ns", round(item->backward_ns));
        kl_json_number(json, "share", item->ns / summary->work_ns);
        kl_json_number(json, "runs", item->count);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

static void put_slow_steps(yajl_gen json, const struct kl_time_summary *summary)
{
    kl_json_begin_array(json, "slow_steps");
    for (const struct kl_slow_step *slow = summary->slow;
         slow < summary->slow + summary->slow_count; slow++) {
        kl_json_begin_object(json, NULL);
        kl_json_count(json, "step", slow->number);
        kl_json_number(json, "start_ns", slow->start_ns);
        kl_json_number(json, "ns", slow->ns);
        kl_json_text(json, "part", kl_category_names[slow->category]);
        kl_json_number(json, "extra_ns", round(slow->extra_ns));
        kl_json_site(json, "site", &slow->site);
        kl_json_number(json, "launches", slow->launches);
        kl_json_number(json, "usual_launches", slow->usual_launches);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

static void put_throttling(yajl_gen json, const struct kl_time_summary *summary)
{
    if (!summary->throttle_cause) {
        kl_json_null(json, "throttling");
        return;
    }
    kl_json_begin_object(json, "throttling");
    kl_json_text(json, "cause", summary->throttle_cause);
    kl_json_number(json, "share", summary->throttled_share);
    kl_json_number(json, "sm_mhz", summary->throttled_mhz);
    kl_json_number(json, "highest_sm_mhz", summary->top_mhz);
    yajl_gen_map_close(json);
}

void kl_json_time_summary(yajl_gen json, const struct kl_time_summary *summary)
{
    if (!summary) {
        kl_json_null(json, "time");
        return;
    }
    kl_json_begin_object(json, "time");
    kl_json_text(json, "basis", kl_basis_name(summary->basis));
    kl_json_number(json, "steady_ns", summary->total_ns);
    kl_json_number(json, "steps", summary->steps);
    kl_json_number(json, "median_step_ns", summary->median_step_ns);
    kl_json_number(json, "p95_step_ns", summary->p95_step_ns);
    put_categories(json, summary);
    put_slow_steps(json, summary);
    put_throttling(json, summary);
    kl_json_number(json, "neighbour_share", summary->neighbour_share);
    kl_json_flag(json, "lists_are_warm_up", summary->lists_are_warm_up);
    put_top(json, "kernels", summary, &summary->kernels);
    put_top(json, "lines", summary, &summary->lines);
    put_top(json, "ranges", summary, &summary->ranges);
    yajl_gen_map_close(json);
}

#include "decoder/render/json/diff.h"

#include <math.h>

#include "decoder/render/json/report.h"

static void put_change(yajl_gen json, const char *key, const struct kl_change *change)
{
    kl_json_begin_object(json, key);
    kl_json_text(json, "name", change->name);
    kl_json_number(json, "before", change->before);
    kl_json_number(json, "after", change->after);
    kl_json_number(json, "change", change->share);
    kl_json_number(json, "noise", change->noise);
    if (isnan(change->share + change->noise))
        kl_json_null(json, "above_noise");
    else
        kl_json_flag(json, "above_noise", kl_is_above_noise(change));
    yajl_gen_map_close(json);
}

static void put_changes(yajl_gen json, const char *key, const struct kl_change *changes,
                        size_t count)
{
    kl_json_begin_array(json, key);
    for (size_t index = 0; index < count; index++)
        put_change(json, NULL, &changes[index]);
    yajl_gen_array_close(json);
}

static void put_ranges(yajl_gen json, const struct kl_comparison *comparison)
{
    kl_json_begin_array(json, "ranges");
    for (size_t index = 0; index < comparison->range_count; index++) {
        const struct kl_range_change *range = &comparison->range[index];
        kl_json_begin_object(json, NULL);
        kl_json_text(json, "name", range->median.name);
        kl_json_number(json, "count_before", range->count[0]);
        kl_json_number(json, "count_after", range->count[1]);
        put_change(json, "median", &range->median);
        put_change(json, "p99", &range->p99);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
}

static void put_finding_change(yajl_gen json, const struct kl_comparison *comparison,
                               const struct kl_finding_change *change)
{
    const char *gone =
        change->after || !kl_why_gone(comparison, change->before) ? "fixed" : "unchecked";
    kl_json_begin_object(json, NULL);
    kl_json_text(json, "rule", (change->after ? change->after : change->before)->rule);
    kl_json_text(json, "status", change->after ? (change->before ? "remains" : "new") : gone);
    kl_json_finding(json, "before", comparison->before, change->before);
    kl_json_finding(json, "after", comparison->after, change->after);
    yajl_gen_map_close(json);
}

void kl_render_comparison_json(FILE *out, const struct kl_comparison *comparison)
{
    static const char *const keys[] = {"limiter_before", "limiter"};
    yajl_gen json = kl_json_open(out, true);
    kl_json_begin_object(json, NULL);
    kl_json_count(json, "schema", KL_JSON_SCHEMA);
    kl_json_text(json, "verdict", comparison->verdict);
    put_changes(json, "measures", comparison->measure, KL_MEASURES);
    put_changes(json, "roles", comparison->role, KL_MEMORY_ROLES);
    put_changes(json, "computing", comparison->computing, KL_COMPUTE_PARTS);
    put_change(json, "flops_per_second", &comparison->flops_per_second);
    put_change(json, "mfu", &comparison->mfu);
    put_changes(json, "kernels", comparison->kernel, comparison->kernel_count);
    put_ranges(json, comparison);
    put_changes(json, "phases", comparison->phase, comparison->phase_count);
    kl_json_begin_array(json, "findings");
    for (size_t index = 0; index < comparison->finding_count; index++)
        put_finding_change(json, comparison, &comparison->finding[index]);
    yajl_gen_array_close(json);
    kl_json_silenced(json, comparison->after);
    for (size_t side = 0; side < KL_COUNT(keys); side++) {
        enum kl_time_category category = comparison->limit[side].category;
        kl_json_text(json, keys[side],
                     category < KL_TIME_CATEGORIES ? kl_category_names[category] : NULL);
    }
    kl_json_begin_array(json, "notes");
    for (size_t index = 0; index < comparison->caveat_count; index++)
        kl_json_text(json, NULL, comparison->caveat[index]);
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
    yajl_gen_free(json);
}

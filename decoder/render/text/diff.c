#include "decoder/render/text/diff.h"

#include <math.h>

#include "decoder/findings/memory/memory_rule.h"
#include "decoder/render/text/time.h"

enum {
    SHOWN_KERNELS = 4,
    LABEL_COLUMNS = 34,
};

static const char *figure_text(struct kl_arena *arena, enum kl_measure measure, double figure)
{
    if (isnan(figure))
        return "unknown";
    if (measure == KL_BUSY_SHARE)
        return kl_keep(arena, kl_percent(figure).text);
    if (measure == KL_STEP_LAUNCHES)
        return kl_keep(arena, kl_number(figure).text);
    return kl_keep(arena,
                   (measure <= KL_P95_STEP_TIME ? kl_time(figure) : kl_bytes_clamped(figure)).text);
}

static void put_row(struct kl_terminal *page, const char *label, enum kl_measure measure,
                    const struct kl_change *change)
{
    struct kl_arena *arena = page->arena;
    const char *share = "";
    const char *remark = "";
    if (isnan(change->before) && isnan(change->after))
        return;
    if (isfinite(change->share))
        share = kl_format(arena, "%+.1f%%", 100 * change->share);
    if (isfinite(change->share) && change->share != 0 && !kl_is_above_noise(change))
        remark = isnan(change->noise) ? "   too few steps" : "   within the noise";
    kl_terminal_item(page, kl_format(arena, "%-*s%11s%11s%10s%s", LABEL_COLUMNS, label,
                                     figure_text(arena, measure, change->before),
                                     figure_text(arena, measure, change->after), share, remark));
}

/* A warning that has become a minor finding is as good as fixed. */
static const char *label_of(const struct kl_comparison *comparison,
                            const struct kl_finding_change *change)
{
    bool warned = change->before && change->before->severity >= KL_WARNING;
    bool warns = change->after && change->after->severity >= KL_WARNING;
    if (warns)
        return warned ? "Still" : "New";
    if (!warned)
        return NULL;
    if (change->after)
        return "Now minor";
    return kl_why_gone(comparison, change->before) ? "Not checked" : "Fixed";
}

static void put_findings(struct kl_terminal *page, const struct kl_comparison *comparison)
{
    for (size_t index = 0; index < comparison->finding_count; index++) {
        const struct kl_finding_change *change = &comparison->finding[index];
        const struct kl_finding *gone = change->before;
        const char *label = label_of(comparison, change);
        if (label && change->after)
            kl_terminal_paragraph(page, label, KL_TERMINAL_MARGIN, change->after->title);
        else if (label)
            kl_terminal_paragraph(
                page, label, KL_TERMINAL_MARGIN,
                kl_why_gone(comparison, gone)
                    ? kl_format(page->arena, "%s: %s.", gone->rule, kl_why_gone(comparison, gone))
                    : kl_format(page->arena, "%s at %s.", gone->rule,
                                kl_site_text(page->arena, &gone->site)));
    }
}

void kl_render_comparison_text(FILE *out, const struct kl_comparison *comparison, const char *after)
{
    static const char *const labels[KL_MEASURES] = {"step, median",    "step, p95",
                                                    "peak reserved",   "peak in tensors",
                                                    "launches a step", "GPU busy"};
    struct kl_arena *arena = &comparison->after->arena;
    struct kl_terminal page = kl_terminal_on(out, arena);
    const struct kl_limit *limit = comparison->limit;
    const kl_findings *findings = &comparison->after->findings;
    kl_terminal_headline(&page, KL_PLAIN, comparison->verdict);
    kl_terminal_line(&page, "");
    kl_terminal_heading(&page, kl_format(arena, "%*s%11s%11s%10s", LABEL_COLUMNS + 2, "", "Before",
                                         "After", "Change"));
    for (unsigned measure = 0; measure < KL_MEASURES; measure++)
        put_row(&page, labels[measure], measure, &comparison->measure[measure]);
    if (comparison->kernel_count)
        kl_terminal_heading(&page, "Kernels' GPU time a step");
    for (size_t index = 0; index < comparison->kernel_count && index < SHOWN_KERNELS; index++)
        put_row(&page, kl_clip(arena, comparison->kernel[index].name, LABEL_COLUMNS), KL_STEP_TIME,
                &comparison->kernel[index]);
    kl_terminal_line(&page, "");
    put_findings(&page, comparison);
    if (limit[1].text)
        kl_terminal_paragraph(&page, "Limit now", KL_TERMINAL_MARGIN,
                              limit[0].text && limit[0].category != limit[1].category
                                  ? kl_format(arena, "%s. It was %s.", limit[1].text, limit[0].text)
                                  : kl_format(arena, "%s.", limit[1].text));
    if (findings->count && findings->item->severity >= KL_WARNING)
        kl_terminal_paragraph(&page, "Do this", KL_TERMINAL_MARGIN, findings->item->advice);
    for (size_t index = 0; index < comparison->caveat_count; index++)
        kl_terminal_paragraph(&page, "Note", KL_TERMINAL_MARGIN, comparison->caveat[index]);
    kl_terminal_next(&page, kl_format(arena, "kernalin report%s", after));
}

static void put_changes(yajl_gen json, const char *key, const struct kl_change *changes,
                        size_t count)
{
    kl_json_begin_array(json, key);
    for (const struct kl_change *change = changes; change < changes + count; change++) {
        kl_json_begin_object(json, NULL);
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
    put_changes(json, "kernels", comparison->kernel, comparison->kernel_count);
    kl_json_begin_array(json, "findings");
    for (size_t index = 0; index < comparison->finding_count; index++)
        put_finding_change(json, comparison, &comparison->finding[index]);
    yajl_gen_array_close(json);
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

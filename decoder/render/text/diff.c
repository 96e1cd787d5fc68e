#include "decoder/render/text/diff.h"

#include <math.h>

#include "decoder/findings/wording.h"
#include "decoder/render/text/terminal.h"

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
    static const char *const labels[KL_MEASURES] = {"step, median",      "step, p95",
                                                    "peak reserved",     "peak in tensors",
                                                    "launches per step", "GPU busy"};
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
        kl_terminal_heading(&page, "GPU time per step, by kernel");
    for (size_t index = 0; index < comparison->kernel_count && index < SHOWN_KERNELS; index++)
        put_row(&page, kl_clip(arena, comparison->kernel[index].name, LABEL_COLUMNS), KL_STEP_TIME,
                &comparison->kernel[index]);
    kl_terminal_line(&page, "");
    put_findings(&page, comparison);
    if (limit[1].text)
        kl_terminal_paragraph(
            &page, "Bottleneck", KL_TERMINAL_MARGIN,
            limit[0].text && limit[0].category != limit[1].category
                ? kl_format(arena, "%s. Before: %s.", limit[1].text, limit[0].text)
                : kl_format(arena, "%s.", limit[1].text));
    if (findings->count && findings->item->severity >= KL_WARNING)
        kl_terminal_paragraph(&page, "Do this", KL_TERMINAL_MARGIN, findings->item->advice);
    for (size_t index = 0; index < comparison->caveat_count; index++)
        kl_terminal_paragraph(&page, "Note", KL_TERMINAL_MARGIN, comparison->caveat[index]);
    kl_terminal_next(&page, kl_format(arena, "kernalin report%s", after));
}

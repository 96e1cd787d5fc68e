#include "decoder/render/text/diff.h"

#include <math.h>

#include "decoder/findings/wording.h"
#include "decoder/render/text/terminal.h"

enum {
    SHOWN_KERNELS = 4,
    SHOWN_RANGES = 3,
    LABEL_COLUMNS = 34,
};

/* Of either run. A kind of phase with less gets no row. */
#define LEAST_PHASE_SHARE 0.01
/* Of the peak. A role that changes by less gets none. */
#define LEAST_ROLE_SHARE 0.01
/* Of the step, for a kind of computing. */
#define LEAST_PART_SHARE 0.02

static const char *figure_text(struct kl_arena *arena, enum kl_measure measure, double figure)
{
    if (isnan(figure))
        return "unknown";
    if (measure == KL_BUSY_SHARE)
        return kl_keep(arena, kl_percent(figure).text);
    if (measure == KL_STEP_LAUNCHES)
        return kl_keep(arena, kl_number(figure).text);
    if (measure == KL_THROUGHPUT)
        return kl_format(arena, figure < 100 ? "%.3g" : "%.0f", figure);
    if (measure == KL_PEAK_MEMORY || measure == KL_PEAK_TENSORS)
        return kl_keep(arena, kl_bytes_clamped(figure).text);
    return kl_keep(arena, kl_time(figure).text);
}

/* `if_unjudged` is the remark on a change whose noise is unknown. */
static void put_row(struct kl_terminal *page, const char *label, enum kl_measure measure,
                    const struct kl_change *change, const char *if_unjudged)
{
    struct kl_arena *arena = page->arena;
    const char *share = "";
    const char *remark = "";
    if (isnan(change->before) && isnan(change->after))
        return;
    if (isfinite(change->share))
        share = kl_format(arena, "%+.1f%%", 100 * change->share);
    if (isfinite(change->share) && change->share != 0 && !kl_is_above_noise(change))
        remark = isnan(change->noise) ? if_unjudged : "within the noise";
    kl_terminal_item(page, kl_format(arena, "%-*s%11s%11s%10s%s%s", LABEL_COLUMNS, label,
                                     figure_text(arena, measure, change->before),
                                     figure_text(arena, measure, change->after), share,
                                     *remark ? "   " : "", remark));
}

static void put_measures(struct kl_terminal *page, const struct kl_comparison *comparison)
{
    static const struct {
        enum kl_measure measure;
        const char *label;
    } rows[KL_MEASURES] = {
        {KL_STEP_TIME, "step, median"},          {KL_MEAN_STEP_TIME, "step, mean"},
        {KL_P95_STEP_TIME, "step, p95"},         {KL_THROUGHPUT, "steps per second"},
        {KL_PEAK_MEMORY, "peak reserved"},       {KL_PEAK_TENSORS, "peak in tensors"},
        {KL_STEP_LAUNCHES, "launches per step"}, {KL_BUSY_SHARE, "GPU busy"},
    };
    for (size_t index = 0; index < KL_COUNT(rows); index++)
        put_row(page, rows[index].label, rows[index].measure,
                &comparison->measure[rows[index].measure], "too few steps");
    put_row(page, "MFU", KL_BUSY_SHARE, &comparison->mfu, "");
}

static void put_computing(struct kl_terminal *page, const struct kl_comparison *comparison)
{
    double least_ns = LEAST_PART_SHARE * comparison->measure[KL_STEP_TIME].before;
    size_t count = 0;
    for (unsigned part = 0; part < KL_OTHER_KERNELS; part++) {
        const struct kl_change *change = &comparison->computing[part];
        if (!kl_is_above_noise(change) || !(fabs(change->after - change->before) >= least_ns))
            continue;
        if (!count++)
            kl_terminal_heading(page, "GPU time per step, by kind");
        put_row(page, kl_compute_part_labels[part], KL_STEP_TIME, change, "");
    }
}

static void put_roles(struct kl_terminal *page, const struct kl_comparison *comparison)
{
    const struct kl_change *peak = &comparison->measure[KL_PEAK_TENSORS];
    size_t count = 0;
    for (unsigned role = 0; role < KL_MEMORY_ROLES; role++) {
        const struct kl_change *change = &comparison->role[role];
        if (!(fabs(change->after - change->before) >
              LEAST_ROLE_SHARE * fmax(peak->before, peak->after)))
            continue;
        if (!count++)
            kl_terminal_heading(page, "Tensors at the peak, by role");
        put_row(page, kl_role_labels[role], KL_PEAK_TENSORS, change, "");
    }
}

static void put_ranges(struct kl_terminal *page, const struct kl_comparison *comparison)
{
    struct kl_arena *arena = page->arena;
    if (comparison->range_count)
        kl_terminal_heading(page, "Your ranges");
    for (size_t index = 0; index < comparison->range_count && index < SHOWN_RANGES; index++) {
        const struct kl_range_change *range = &comparison->range[index];
        const char *name = kl_clip(arena, range->median.name, LABEL_COLUMNS - strlen(", median"));
        put_row(page, kl_format(arena, "%s, median", name), KL_STEP_TIME, &range->median,
                "too few to judge");
        put_row(page, kl_format(arena, "%s, p99", name), KL_STEP_TIME, &range->p99,
                "too few to judge");
    }
}

static void put_phases(struct kl_terminal *page, const struct kl_comparison *comparison)
{
    const struct kl_change *end = comparison->phase + comparison->phase_count;
    double before_ns = 0;
    double after_ns = 0;
    for (const struct kl_change *phase = comparison->phase; phase < end; phase++) {
        before_ns += phase->before;
        after_ns += phase->after;
    }
    if (comparison->phase_count)
        kl_terminal_heading(page, "Time of the whole run, by phase");
    for (const struct kl_change *phase = comparison->phase; phase < end; phase++) {
        if (fmax(phase->before / before_ns, phase->after / after_ns) >= LEAST_PHASE_SHARE)
            put_row(page, phase->name, KL_STEP_TIME, phase, "");
    }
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
    struct kl_arena *arena = &comparison->after->arena;
    struct kl_terminal page = kl_terminal_on(out, arena);
    const struct kl_limit *limit = comparison->limit;
    const kl_findings *findings = &comparison->after->findings;
    kl_terminal_headline(&page, KL_PLAIN, comparison->verdict);
    kl_terminal_line(&page, "");
    kl_terminal_heading(&page, kl_format(arena, "%*s%11s%11s%10s", LABEL_COLUMNS + 2, "", "Before",
                                         "After", "Change"));
    put_measures(&page, comparison);
    put_roles(&page, comparison);
    put_ranges(&page, comparison);
    put_phases(&page, comparison);
    put_computing(&page, comparison);
    if (comparison->kernel_count)
        kl_terminal_heading(&page, "GPU time per step, by kernel");
    for (size_t index = 0; index < comparison->kernel_count && index < SHOWN_KERNELS; index++)
        put_row(&page, kl_clip(arena, comparison->kernel[index].name, LABEL_COLUMNS), KL_STEP_TIME,
                &comparison->kernel[index], "");
    kl_terminal_line(&page, "");
    put_findings(&page, comparison);
    if (comparison->after->silenced.count)
        kl_terminal_paragraph(&page, "Silenced", KL_TERMINAL_MARGIN,
                              kl_silenced_text(comparison->after));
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

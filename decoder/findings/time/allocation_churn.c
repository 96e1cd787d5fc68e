/* Time that goes on getting the same memory again and again. driver_churn.h says what counts. */
#include <math.h>

#include "decoder/findings/memory/memory_rule.h"
#include "decoder/findings/time/churn_wording.h"
#include "decoder/findings/time/debug_setting.h"
#include "decoder/findings/time/segment_churn.h"
#include "decoder/findings/time/time_rule.h"

/* Of steady time. The calls are timed exactly and the fix is usually one line, so the bar is low.
 */
#define WARNING_SHARE 0.03
#define INFO_SHARE 0.002
/* What a tensor from the cache costs the CPU, made and freed (docs/performance.md). It is not
 * timed in the job, so it takes a larger share to be believed. */
#define CACHED_TENSOR_NS 1000.0
#define CACHED_WARNING_SHARE 0.20
#define CACHED_INFO_SHARE 0.08

enum {
    LEAST_ROUNDS = 3,
    LEAST_CACHED_ALLOCS = 1000,
};

/* CPU time that a busy GPU hides is no gain. */
static double exposed_share(const struct kl_rule_input *input, double host_ns)
{
    double busy = input->time->busy_share;
    return fmin(host_ns / (double)input->run->steps.steady_ns, isnan(busy) ? 1 : 1 - busy) *
           input->time->stepping_share;
}

static struct kl_finding *add_finding(const struct kl_rule_input *input, bool warns, double share,
                                      const char *cause, enum kl_evidence evidence)
{
    struct kl_finding *finding =
        kl_add_finding(input, warns ? KL_WARNING : KL_INFO, evidence, share);
    kl_add_text(&finding->metrics, "cause", cause);
    kl_add_gain(input, &finding->metrics, share);
    kl_add_time_rows(input, &finding->table);
    finding->table.blamed_line_caption = "Lines that cost the most";
    return finding;
}

static void add_cycle_metrics(const struct kl_rule_input *input, const double *value,
                              struct kl_metrics *metrics)
{
    double steady_ns = (double)input->run->steps.steady_ns;
    kl_add_rate(input, metrics, "host_ms", value[KL_CHURN_NS] / KL_MS / steady_ns);
    kl_add_rate(input, metrics, "driver_allocs", value[KL_CHURN_ALLOCS] / steady_ns);
    kl_add_rate(input, metrics, "driver_frees", value[KL_CHURN_FREES] / steady_ns);
    kl_add_rate(input, metrics, "bytes", value[KL_CHURN_BYTES] / steady_ns);
}

static const char *cycle_summary(const struct kl_rule_input *input, const double *value)
{
    struct kl_pace pace = input->time->pace;
    double scale = pace.ns / (double)input->run->steps.steady_ns;
    return kl_format(input->arena, "%s driver allocations and %s frees %s, %s",
                     kl_number(value[KL_CHURN_ALLOCS] * scale).text,
                     kl_number(value[KL_CHURN_FREES] * scale).text, pace.per,
                     kl_time(value[KL_CHURN_NS] * scale).text);
}

/* Leaves only the lines that were still at it late in the run, and sums them. */
static void keep_persistent(const struct kl_rule_input *input, struct kl_lines *lines)
{
    size_t kept = 0;
    memset(lines->total, 0, sizeof lines->total);
    for (size_t index = 0; index < lines->count; index++) {
        if (!kl_persists(input, lines->line[index].latest_ns))
            continue;
        for (unsigned value = 0; value < KL_TOTAL_VALUES; value++)
            lines->total[value] += lines->line[index].value[value];
        lines->line[kept++] = lines->line[index];
    }
    lines->count = kept;
}

/* A Python line has no buffer of its own to hoist: some library is allocating on its behalf. */
static const char *advise(const struct kl_rule_input *input, enum kl_churn_cause cause,
                          const struct kl_line *line, const char *where)
{
    const char *library =
        cause == KL_CHURN_DIRECT ? kl_library_of(input->sites, line->detail) : NULL;
    if (!library)
        return kl_format(input->arena, "%s %s%s", kl_churn_wordings[cause].fix, where,
                         kl_churn_wordings[cause].fix_rest);
    return kl_format(
        input->arena,
        "At %s, %s allocates from the driver on every call: keep its buffers, plans or "
        "handles between calls, or turn its memory pool on",
        where, library);
}

static bool check_cycles(const struct kl_rule_input *input, enum kl_churn_cause cause)
{
    const struct kl_churn_wording *wording = &kl_churn_wordings[cause];
    struct kl_lines lines = kl_lines_of(&input->memory->churn.kept[cause], input->sites);
    keep_persistent(input, &lines);
    double share = exposed_share(input, lines.total[KL_CHURN_NS]);
    if (lines.total[KL_CHURN_ROUNDS] < LEAST_ROUNDS || share < INFO_SHARE)
        return false;

    /* Retries come of wasted memory, a pool's calls are part of issuing its kernels, and a library
     * whose cache grows makes its plans there. */
    const struct kl_finding *leak = kl_warning_of(input, "leak");
    bool is_symptom =
        (cause == KL_CHURN_RETRY && kl_has_memory_warning(input)) ||
        (cause == KL_CHURN_DIRECT && leak && leak->site.key == lines.line[0].site.key &&
         kl_metric_of(&leak->metrics, "reason")->text) ||
        (cause == KL_CHURN_POOL && kl_warning_of(input, "launch-overhead"));
    struct kl_finding *finding = add_finding(input, share >= WARNING_SHARE && !is_symptom, share,
                                             wording->cause, KL_MEASURED);
    add_cycle_metrics(input, lines.total, &finding->metrics);
    for (size_t index = 0; index < lines.count && index < KL_MAX_BLAMED_LINES; index++) {
        const struct kl_line *line = &lines.line[index];
        add_cycle_metrics(
            input, line->value,
            kl_add_blamed_line(&finding->table, line->site, cycle_summary(input, line->value)));
    }
    finding->site = lines.line[0].site;
    const char *where = kl_site_text(input->arena, &finding->site);
    const char *others = lines.count > 1 ? kl_format(input->arena, " (with %zu more line%s)",
                                                     lines.count - 1, kl_plural(lines.count - 1))
                                         : "";
    finding->title = kl_format(input->arena, "Allocation churn: %s%s %s: %s.", where, others,
                               wording->happening, cycle_summary(input, lines.total));
    finding->advice =
        kl_format(input->arena, "%s. Saves up to %s.",
                  advise(input, cause, lines.line, kl_format(input->arena, "%s%s", where, others)),
                  kl_time_gain_text(input, share));
    return true;
}

/* Nearly every kernel has an output, so a line that also launches belongs to launch-overhead. */
static bool check_cached(const struct kl_rule_input *input)
{
    struct kl_lines lines = kl_lines_of(&input->memory->churn.kept[KL_CACHED], input->sites);
    if (!lines.count || !lines.line[0].site.key)
        return false;
    const struct kl_line *top = &lines.line[0];
    double allocs = top->value[KL_CACHED_ALLOCS];
    double share = exposed_share(input, allocs * CACHED_TENSOR_NS);
    if (allocs < LEAST_CACHED_ALLOCS || share < CACHED_INFO_SHARE)
        return false;

    bool warns = share >= CACHED_WARNING_SHARE && allocs > 2 * top->value[KL_CACHED_LAUNCHES] &&
                 !kl_warning_of(input, "launch-overhead");
    struct kl_pace pace = input->time->pace;
    double rate = allocs / (double)input->run->steps.steady_ns;
    const char *where = kl_site_text(input->arena, &top->site);
    struct kl_finding *finding = add_finding(input, warns, share, "allocation-rate", KL_ESTIMATED);
    kl_add_rate(input, &finding->metrics, "tensor_allocs", rate);
    finding->site = top->site;
    finding->title =
        kl_format(input->arena,
                  "Allocation churn: %s creates %s tensors %s. They come from PyTorch's cache, at "
                  "about %s each.",
                  where, kl_number(rate * pace.ns).text, pace.per, kl_time(CACHED_TENSOR_NS).text);
    finding->advice =
        kl_format(input->arena,
                  "Reuse the tensors of %s (out=, or in place), or replay the loop as a "
                  "CUDA graph. Saves about %s.",
                  where, kl_time_gain_text(input, share));
    return true;
}

enum counted_value {
    COUNTED_GAIN_NS,
    COUNTED_ALLOCS,
    COUNTED_FREES,
};

static bool total_counted(const struct kl_rule_input *input, const struct kl_call_group *group,
                          const struct kl_call_sums *sums, double value[KL_TOTAL_VALUES])
{
    (void)input;
    value[COUNTED_GAIN_NS] = sums->idle_ns;
    value[group->name.traits & KL_RELEASES ? COUNTED_FREES : COUNTED_ALLOCS] = sums->calls;
    return group->name.role == KL_ROLE_MEMORY && sums->calls > 0;
}

static const char *describe_counted(const struct kl_rule_input *input,
                                    const double value[KL_TOTAL_VALUES],
                                    const struct kl_call_group *group, struct kl_metrics *metrics)
{
    (void)group;
    kl_add_rate(input, metrics, "driver_allocs", value[COUNTED_ALLOCS] / input->time->total_ns);
    kl_add_rate(input, metrics, "driver_frees", value[COUNTED_FREES] / input->time->total_ns);
    return kl_rate_text(input, value[COUNTED_ALLOCS] + value[COUNTED_FREES], "driver call");
}

/* With no sizes to go by, it takes both allocations and frees in every step. */
static struct kl_check check_by_call_counts(const struct kl_rule_input *input)
{
    double steps = (double)input->time->totals->steps.lengths.count;
    if (!kl_knows_busy_time(input))
        return kl_time_check(input, false);
    struct kl_lines lines = kl_time_lines(input, total_counted);
    double rounds = fmin(lines.total[COUNTED_ALLOCS], lines.total[COUNTED_FREES]);
    double share = kl_gain_share(input, lines.total);
    if (rounds < LEAST_ROUNDS || share < INFO_SHARE)
        return kl_time_check(input, false);
    if (!input->time->pace.stepped || rounds < steps)
        return (struct kl_check){KL_UNAVAILABLE,
                                 "the file has no allocation sizes, so churn cannot be told from "
                                 "start-up; record the job with `kernalin run`"};
    struct kl_finding *finding =
        kl_add_time_finding(input, share >= WARNING_SHARE, &lines, describe_counted);
    kl_add_text(&finding->metrics, "cause", "driver");
    finding->title =
        kl_format(input->arena,
                  "Allocation churn: memory is freed to the driver and allocated again: %s, at %s.",
                  kl_rate_text(input, lines.total[COUNTED_ALLOCS], "allocation"),
                  kl_lines_text(input, finding));
    finding->advice = kl_format(input->arena,
                                "Remove any empty_cache() call from the loop; if there is none, "
                                "`kernalin run` shows which line frees the memory. Saves up to %s.",
                                kl_time_gain_text(input, share));
    return kl_time_check(input, true);
}

struct kl_check kl_check_allocation_churn(const struct kl_rule_input *input)
{
    bool found = false;
    if (!kl_has(input->trace, KL_DRIVER_CALLS))
        return kl_check_segment_churn(input);
    if (kl_warning_of(input, "debug-setting"))
        return KL_DEBUGGING;
    if (!kl_has(input->trace, KL_DRIVER_MEMORY))
        return check_by_call_counts(input);
    if (input->run->steps.steady_ns) {
        for (unsigned cause = 0; cause < KL_CHURN_CAUSES; cause++)
            found |= check_cycles(input, cause);
        found |= check_cached(input);
    }
    if (input->memory->process->driver_memory_has_gap || input->trace->lost[KL_LOSS_ALLOCATOR])
        return kl_partial_check(input, "allocation events are missing; record again, with "
                                       "a larger KERNALIN_RING_SIZE if events were dropped");
    if (input->memory->cache.reports_only && input->run->counts.driver_frees >= LEAST_ROUNDS)
        return kl_partial_check(input, "this PyTorch build does not show why it frees memory; a "
                                       "stock wheel of 2.2 or later does");
    if (found)
        return (struct kl_check){KL_FOUND, ""};
    bool has_settled = input->run->optimizer_steps
                           ? input->run->steps.lengths.count >= LEAST_ROUNDS ||
                                 input->run->steps.steady_ns >= KL_SECOND
                           : input->run->steps.steady_ns > 0;
    if (!has_settled)
        return (struct kl_check){KL_UNAVAILABLE,
                                 "the run ended during warm-up; let it run for five steps or more"};
    return (struct kl_check){KL_CLEAN, ""};
}

#include "decoder/findings/time/time_rule.h"

#include <math.h>

struct kl_lines kl_time_lines(const struct kl_inquiry *inquiry, kl_source_tally *tally)
{
    const struct kl_table *sources = &inquiry->device->timeline.sources;
    struct kl_table rows = KL_TALLY;
    for (uint32_t index = 0; index < sources->count; index++) {
        const struct kl_source *source = kl_source_at(sources, index);
        double value[KL_TALLY_VALUES] = {0};
        if (tally(inquiry, source, &source->sums[inquiry->time->index], value))
            memcpy(kl_tally(&rows, source->name.stack, index)->value, value, sizeof value);
    }
    struct kl_lines lines = kl_lines_of(&rows, inquiry->sites);
    kl_table_free(&rows);
    return lines;
}

double kl_gain_share(const struct kl_inquiry *inquiry, const double value[KL_TALLY_VALUES])
{
    return fmin(value[0] / inquiry->time->total_ns, 1);
}

const char *kl_rate_text(const struct kl_inquiry *inquiry, double count, const char *noun)
{
    const struct kl_time_view *view = inquiry->time;
    struct kl_quantity rate = kl_number(count / view->total_ns * view->pace.ns);
    const char *ending = noun[strlen(noun) - 1] == 'h' ? "es" : "s";
    return kl_format(inquiry->arena, "%s %s%s %s", rate.text, noun,
                     strcmp(rate.text, "1") == 0 ? "" : ending, view->pace.per);
}

const char *kl_paced_time(const struct kl_inquiry *inquiry, double ns)
{
    const struct kl_time_view *view = inquiry->time;
    return kl_format(inquiry->arena, "%s %s", kl_time(ns / view->total_ns * view->pace.ns).text,
                     view->pace.per);
}

static void add_gain(const struct kl_inquiry *inquiry, struct kl_metrics *metrics, double share)
{
    kl_add_number(metrics, "gain_share", share);
    kl_add_rate(inquiry, metrics, "gain_ms", share / KL_MS);
}

struct kl_finding *kl_add_time_finding(const struct kl_inquiry *inquiry, bool warns,
                                       const struct kl_lines *lines, kl_line_describer *describe)
{
    const struct kl_time_view *view = inquiry->time;
    double share = kl_gain_share(inquiry, lines->total);
    struct kl_finding *finding =
        kl_add_finding(inquiry, warns ? KL_WARNING : KL_INFO,
                       view->basis == KL_BASIS_EXACT ? KL_MEASURED : KL_ESTIMATED, share);
    kl_add_text(&finding->metrics, "basis", kl_basis_name(view->basis));
    add_gain(inquiry, &finding->metrics, share);
    kl_add_number(&finding->metrics, "gpu_busy_share", view->busy_share);
    describe(inquiry, lines->total, kl_source_of_line(inquiry, lines->line), &finding->metrics);
    kl_exhibit_time(inquiry, &finding->exhibit);
    finding->exhibit.culprit_caption = "Most to win";
    for (size_t index = 0; index < kl_shown_count(lines); index++) {
        const struct kl_line *line = &lines->line[index];
        struct kl_metrics *metrics = kl_add_culprit(&finding->exhibit, line->site, NULL);
        add_gain(inquiry, metrics, kl_gain_share(inquiry, line->value));
        finding->exhibit.culprit[index].summary =
            kl_format(inquiry->arena, "%s of the time, %s",
                      kl_percent(kl_gain_share(inquiry, line->value)).text,
                      describe(inquiry, line->value, kl_source_of_line(inquiry, line), metrics));
    }
    finding->site = lines->line[0].site;
    return finding;
}

const char *kl_lines_text(const struct kl_inquiry *inquiry, const struct kl_finding *finding)
{
    const char *where = kl_site_text(inquiry->arena, &finding->site);
    size_t more = finding->exhibit.culprit_count - 1;
    if (!more)
        return where;
    return kl_format(inquiry->arena, "%s and %s", where,
                     more == 1 ? kl_site_text(inquiry->arena, &finding->exhibit.culprit[1].site)
                               : "other lines");
}

static const char *what_is_lacking(const struct kl_model *model)
{
    const struct kl_trace *trace = model->trace;
    if (trace->snapshot)
        return KL_SNAPSHOT_HAS_NO_CALLS;
    if (trace->profile && (trace->unreadable_chunks || trace->staging_damaged))
        return "part of the profile is missing; export or copy it again";
    if (trace->profile)
        return "the profile has no whole step with its GPU work; profile several, with "
               "ProfilerActivity.CUDA";
    if (trace->lost[KL_LOSS_CALLS])
        return "launches were lost; a larger KERNALIN_RING_SIZE, up to 64M, stages more of them";
    if (trace->unreadable_chunks)
        return "part of the trace is unreadable; copy or record it again";
    if (!model->counts.samples && !model->counts.timings &&
        model->last_ns - model->first_ns > KL_SECOND)
        return "the trace has no timed kernels or counter samples; `kernalin doctor` says why";
    return "too little time after warm-up; let the loop run for two seconds or more";
}

bool kl_has_every_call(const struct kl_trace *trace)
{
    return !trace->lost[KL_LOSS_CALLS] && !trace->unreadable_chunks &&
           !(trace->profile && trace->staging_damaged);
}

struct kl_check kl_time_check(const struct kl_inquiry *inquiry, bool found)
{
    if (!kl_knows_busy_time(inquiry) || !kl_has_every_call(inquiry->model->trace))
        return kl_partial_check(inquiry, what_is_lacking(inquiry->model));
    return (struct kl_check){found ? KL_FOUND : KL_CLEAN, ""};
}

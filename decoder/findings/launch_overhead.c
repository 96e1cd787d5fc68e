/* The GPU waits while the host issues small kernels. model/issuing.h says how that is told. */
#include <math.h>

#include "decoder/findings/common.h"

/* Of steady time. Counter samples are good to a few points, so the bar is well above that. */
#define WARNING_SHARE 0.20
#define INFO_SHARE 0.08

enum {
    LEAST_LAUNCHES = 100,
    LEAST_SYNCED_WINDOWS = 3,
    BULK_LINES = 4, /* a line with under one part in this many is not the place to start */
};

static void add_culprits(const struct kl_inquiry *inquiry, const struct kl_lines *lines,
                         double total_ns, struct kl_exhibit *exhibit)
{
    struct kl_pace pace = kl_pace_of(inquiry->model);
    exhibit->culprit_caption = "Most to win";
    for (size_t index = 0; index < lines->count && index < KL_MAX_CULPRITS; index++) {
        const struct kl_line *line = &lines->line[index];
        double share = line->value[KL_EXPOSED_NS] / total_ns;
        double rate = line->value[KL_ISSUED] / total_ns;
        if (index && line->value[KL_EXPOSED_NS] < lines->total[KL_EXPOSED_NS] / 100)
            break;
        struct kl_culprit *culprit = &exhibit->culprit[exhibit->culprit_count++];
        culprit->site = line->site;
        culprit->summary =
            kl_format(inquiry->arena, "%s of the time, %s launches %s", kl_percent(share).text,
                      kl_number(rate * pace.ns).text, pace.per);
        kl_add_number(&culprit->metrics, "gain_share", share);
        kl_add_rate(inquiry->arena, &culprit->metrics, "launches", rate, pace);
        kl_add_text(&culprit->metrics, "kernel",
                    kl_kernel_name(inquiry->sites, line->detail, false));
    }
}

static const char *advise(const struct kl_inquiry *inquiry, const struct kl_lines *lines,
                          double total_ns)
{
    const struct kl_line *top = &lines->line[0];
    bool is_spread = top->value[KL_EXPOSED_NS] * BULK_LINES < lines->total[KL_EXPOSED_NS];
    double share = (is_spread ? lines->total : top->value)[KL_EXPOSED_NS] / total_ns;
    const char *where = kl_site_text(inquiry->arena, &top->site);
    const char *gain = kl_time_gain_text(inquiry, share);
    bool is_pytorch = kl_fact(&inquiry->model->trace->names, KL_FACT_ALLOCATOR_ROUTE);
    if (is_spread)
        return kl_format(
            inquiry->arena,
            "The launches are spread over many lines, led by %s: replay the whole loop "
            "as a CUDA graph%s. Wins up to %s.",
            where, is_pytorch ? " (torch.compile with mode=\"reduce-overhead\")" : "", gain);
    return kl_format(
        inquiry->arena,
        "Fuse or batch the kernels of %s%s, or replay them as a CUDA graph. Wins up to %s.", where,
        is_pytorch ? " (torch.compile)" : "", gain);
}

static void report(const struct kl_inquiry *inquiry, const struct kl_issue_windows *windows,
                   const struct kl_lines *lines, double share)
{
    struct kl_pace pace = kl_pace_of(inquiry->model);
    double busy = kl_busy_share(&inquiry->device->issuing);
    double launches = lines->total[KL_ISSUED];
    double rate = launches / windows->total_ns;
    struct kl_finding *finding =
        kl_add_finding(inquiry, share >= WARNING_SHARE ? KL_WARNING : KL_INFO, KL_ESTIMATED, share);
    finding->site = lines->line[0].site;
    finding->kernel = kl_kernel_name(inquiry->sites, lines->line[0].detail, false);
    finding->title = kl_format(inquiry->arena,
                               "Launch overhead: the GPU waits %s %s of the time while the host "
                               "issues %s launches %s, most "
                               "of all from %s.",
                               busy < 0 ? "up to" : "about", kl_percent(share).text,
                               kl_number(rate * pace.ns).text, pace.per,
                               kl_site_text(inquiry->arena, &finding->site));
    finding->advice = advise(inquiry, lines, windows->total_ns);
    finding->wont_help = "a faster GPU, or tuning these kernels: the host sets the pace.";

    struct kl_metrics *metrics = &finding->metrics;
    kl_add_text(metrics, "basis", busy < 0 ? "synchronizations" : "counter-samples");
    kl_add_number(metrics, "gain_share", share);
    kl_add_rate(inquiry->arena, metrics, "gain_ms", share / KL_MS, pace);
    kl_add_rate(inquiry->arena, metrics, "launches", rate, pace);
    kl_add_number(metrics, "gpu_busy_share", busy < 0 ? NAN : busy);
    kl_add_number(metrics, "host_ns_per_launch", lines->total[KL_ISSUE_NS] / launches);
    kl_exhibit_time(inquiry, &finding->exhibit);
    add_culprits(inquiry, lines, windows->total_ns, &finding->exhibit);
}

static const char *what_is_lacking(const struct kl_model *model)
{
    if (model->trace->lost[KL_LOSS_CALLS])
        return "launches were lost; a larger KERNALIN_RING_SIZE, up to 64M, stages more of them";
    if (model->trace->unreadable_chunks)
        return "part of the trace is unreadable; copy or record it again";
    if (!model->counts.samples && model->last_ns - model->first_ns > KL_SECOND)
        return "the trace has no GPU counter samples; `kernalin doctor` says why";
    return "too few counter samples after warm-up; let the loop run for two seconds or more";
}

struct kl_check kl_check_launch_overhead(const struct kl_inquiry *inquiry)
{
    const struct kl_model *model = inquiry->model;
    const struct kl_issuing *issuing = &inquiry->device->issuing;
    bool sampled = kl_busy_share(issuing) >= 0;
    bool complete = !model->trace->lost[KL_LOSS_CALLS] && !model->trace->unreadable_chunks;
    const struct kl_issue_windows *windows = sampled ? &issuing->sampled : &issuing->synced;
    if (model->trace->snapshot)
        return (struct kl_check){KL_UNAVAILABLE, KL_SNAPSHOT_HAS_NO_CALLS};
    if (complete && (inquiry->device->launches < LEAST_LAUNCHES ||
                     issuing->all_issue_ns < INFO_SHARE * (double)model->steady.steady_ns))
        return (struct kl_check){KL_CLEAN, ""};
    if (!sampled && windows->count < LEAST_SYNCED_WINDOWS)
        return kl_partial_check(inquiry, what_is_lacking(model));

    struct kl_lines lines = kl_lines_of(&windows->kept, inquiry->sites);
    double share = fmin(lines.total[KL_EXPOSED_NS] / windows->total_ns, 1);
    bool found =
        share >= (sampled ? INFO_SHARE : WARNING_SHARE) && lines.total[KL_ISSUED] >= LEAST_LAUNCHES;
    if (found)
        report(inquiry, windows, &lines, share);
    if (!sampled || !complete)
        return kl_partial_check(inquiry, what_is_lacking(model));
    return (struct kl_check){found ? KL_FOUND : KL_CLEAN, ""};
}

/* The GPU waits while the host issues small kernels. model/idleness.c says how that is told. */
#include <math.h>

#include "decoder/findings/time/time_rule.h"

/* Of steady time. Eager PyTorch always has some of this and the cure is real work, so the bar is
 * higher than for the other rules. */
#define WARNING_SHARE 0.20
#define INFO_SHARE 0.08

enum {
    LEAST_LAUNCHES = 50,
    BULK_LINES = 4, /* a line with under one part in this many is not the place to start */
    MAX_SEQUENCE = 4096,
    NAMED_KERNELS = 3,
    NAME_COLUMNS = 48,
    LEAST_VOTES = 2,
};

enum value {
    GAIN_NS,
    OWN_NS, /* the part of it that no wait is blamed for */
    HOST_NS,
    LAUNCHES,
    GPU_NS,
};

static bool tally(const struct kl_inquiry *inquiry, const struct kl_source *source,
                  const struct kl_source_sums *sums, double value[KL_TALLY_VALUES])
{
    value[GAIN_NS] = (sums->idle_ns + sums->shared_ns) * inquiry->time->idle_scale;
    value[OWN_NS] = sums->idle_ns * inquiry->time->idle_scale;
    value[HOST_NS] = sums->host_ns;
    value[LAUNCHES] = sums->calls;
    value[GPU_NS] = kl_gpu_ns(source, inquiry->time->index);
    return source->name.role == KL_ROLE_KERNEL && sums->calls > 0;
}

/* Launches that follow one another with no wait or pause between, time after time. */
struct sequence {
    size_t length;
    const char *kernels;
};

static const struct kl_source *next_of(const struct kl_inquiry *inquiry,
                                       const struct kl_source *source)
{
    return source->successor && source->successor_votes >= LEAST_VOTES
               ? kl_source_at(&inquiry->device->timeline.sources, source->successor)
               : NULL;
}

static struct sequence sequence_from(const struct kl_inquiry *inquiry,
                                     const struct kl_source *first)
{
    struct kl_table seen = KL_TABLE_OF(uint64_t);
    const char *names = NULL;
    for (const struct kl_source *source = first;
         source && seen.count < MAX_SEQUENCE && !kl_table_find(&seen, source->key);
         source = next_of(inquiry, source)) {
        const char *name = kl_kernel_name(inquiry->sites, (uint32_t)source->name.what, false);
        name = seen.count < NAMED_KERNELS ? name : "...";
        if (seen.count <= NAMED_KERNELS)
            names = kl_format(inquiry->arena, "%s%s%s", names ? names : "", names ? ", " : "",
                              name ? kl_clip(inquiry->arena, name, NAME_COLUMNS) : "a kernel");
        kl_table_get(&seen, source->key);
    }
    struct sequence sequence = {seen.count, names};
    kl_table_free(&seen);
    return sequence;
}

static const char *describe(const struct kl_inquiry *inquiry, const double value[KL_TALLY_VALUES],
                            const struct kl_source *source, struct kl_metrics *metrics)
{
    const struct kl_time_view *view = inquiry->time;
    struct sequence sequence = sequence_from(inquiry, source);
    double kernel_ns = view->basis >= KL_BASIS_TIMED ? value[GPU_NS] / value[LAUNCHES] : NAN;
    kl_add_rate(inquiry, metrics, "launches", value[LAUNCHES] / view->total_ns);
    kl_add_number(metrics, "host_ns_per_launch", value[HOST_NS] / value[LAUNCHES]);
    kl_add_number(metrics, "gpu_ns_per_launch", kernel_ns);
    kl_add_text(metrics, "kernel",
                kl_kernel_name(inquiry->sites, (uint32_t)source->name.what, false));
    kl_add_text(metrics, "sequence", sequence.kernels);
    kl_add_number(metrics, "sequence_length", (double)sequence.length);
    kl_add_rate(inquiry, metrics, "sequence_repeats",
                source->sums[view->index].calls / view->total_ns);
    const char *rate = kl_rate_text(inquiry, value[LAUNCHES], "launch");
    return isnan(kernel_ns)
               ? rate
               : kl_format(inquiry->arena, "%s, %s each", rate, kl_time(kernel_ns).text);
}

static const char *advise(const struct kl_inquiry *inquiry, const struct kl_lines *lines)
{
    const struct kl_line *top = &lines->line[0];
    bool is_spread = top->value[GAIN_NS] * BULK_LINES < lines->total[GAIN_NS];
    const char *where = kl_site_text(inquiry->arena, &top->site);
    const char *gain =
        kl_time_gain_text(inquiry, kl_gain_share(inquiry, is_spread ? lines->total : top->value));
    bool is_pytorch = kl_is_pytorch(inquiry);
    if (is_spread)
        return kl_format(
            inquiry->arena,
            "The launches are spread over many lines, led by %s: replay the whole loop "
            "as a CUDA graph%s. Wins up to %s.",
            where, is_pytorch ? " (torch.compile with mode=\"reduce-overhead\")" : "", gain);
    const char *all = kl_shown_count(lines) > 1
                          ? kl_format(inquiry->arena, ", or %s for all the lines",
                                      kl_percent(kl_gain_share(inquiry, lines->total)).text)
                          : "";
    return kl_format(
        inquiry->arena,
        "Fuse or batch the kernels of %s%s, or replay them as a CUDA graph. Wins up to %s%s.",
        where, is_pytorch ? " (torch.compile)" : "", gain, all);
}

static const char *repeats_text(const struct kl_inquiry *inquiry, const struct kl_source *source)
{
    const char *text = kl_rate_text(inquiry, source->sums[inquiry->time->index].calls, "time");
    return strncmp(text, "1 ", 2) == 0
               ? kl_format(inquiry->arena, "once %s", inquiry->time->pace.per)
               : text;
}

static void report(const struct kl_inquiry *inquiry, const struct kl_lines *lines, double own_share)
{
    const struct kl_source *source = kl_source_of_line(inquiry, lines->line);
    struct sequence sequence = sequence_from(inquiry, source);
    struct kl_finding *finding =
        kl_add_time_finding(inquiry, own_share >= WARNING_SHARE, lines, describe);
    finding->kernel = kl_kernel_name(inquiry->sites, (uint32_t)source->name.what, false);
    finding->title = kl_format(inquiry->arena,
                               "Launch overhead: the GPU waits %s %s of the time while the host "
                               "issues %s, most of all from %s.",
                               inquiry->time->basis == KL_BASIS_SYNCS ? "up to" : "about",
                               kl_percent(finding->gain_share).text,
                               kl_rate_text(inquiry, lines->total[LAUNCHES], "launch"),
                               kl_site_text(inquiry->arena, &finding->site));
    finding->advice = kl_format(inquiry->arena, "%s%s", advise(inquiry, lines),
                                inquiry->time->basis == KL_BASIS_EXACT
                                    ? " The tracing slows the host, so expect less."
                                    : "");
    finding->wont_help = "a faster GPU, or tuning these kernels: the host sets the pace.";
    if (sequence.length > 1)
        finding->exhibit.remark =
            kl_format(inquiry->arena, "%zu kernels in a row, %s: %s", sequence.length,
                      repeats_text(inquiry, source), sequence.kernels);
}

struct kl_check kl_check_launch_overhead(const struct kl_inquiry *inquiry)
{
    const struct kl_trace *trace = inquiry->model->trace;
    if (!trace->snapshot && !trace->profile && kl_has_every_call(trace) &&
        inquiry->device->launches < LEAST_LAUNCHES)
        return (struct kl_check){KL_CLEAN, ""};
    if (inquiry->time->basis == KL_BASIS_NONE)
        return kl_time_check(inquiry, false);
    struct kl_lines lines = kl_time_lines(inquiry, tally);
    double share = lines.total[OWN_NS] / inquiry->time->total_ns;
    bool found = share >= (inquiry->time->basis == KL_BASIS_SYNCS ? WARNING_SHARE : INFO_SHARE) &&
                 lines.total[LAUNCHES] >= LEAST_LAUNCHES;
    if (found)
        report(inquiry, &lines, share);
    return kl_time_check(inquiry, found);
}

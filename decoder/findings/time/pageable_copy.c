/* Copies through memory that is not pinned. They are slow, hold the host up, and overlap nothing.
 */
#include <math.h>

#include "decoder/findings/memory/memory_rule.h"
#include "decoder/findings/time/time_rule.h"

enum {
    LEAST_COPIES = 3
};

enum value {
    GAIN_NS,
    COPIES,
    BYTES,
    HOST_NS,
    TRANSFER_NS,
};

/* The gain is the transfer, where no kernel ran beside it, and the idle time that waiting caused.
 */
static bool tally(const struct kl_inquiry *inquiry, const struct kl_source *source,
                  const struct kl_source_sums *sums, double value[KL_TALLY_VALUES])
{
    const struct kl_time_view *view = inquiry->time;
    value[GAIN_NS] = sums->idle_ns * view->idle_scale + sums->shared_ns * fmin(view->busy_scale, 1);
    value[COPIES] = sums->calls;
    value[BYTES] = sums->calls * (double)source->name.size;
    value[HOST_NS] = sums->host_ns;
    value[TRANSFER_NS] = sums->runs > 0 ? sums->run_ns : sums->shared_ns;
    return sums->waits > 0 && kl_is_pageable_transfer(&source->name);
}

static bool tally_but_set_up(const struct kl_inquiry *inquiry, const struct kl_source *source,
                             const struct kl_source_sums *sums, double value[KL_TALLY_VALUES])
{
    return tally(inquiry, source, sums, value) &&
           !kl_is_set_up(&inquiry->model->trace->names, source->name.stack);
}

/* Putting a model on the GPU happens once, unless far more was moved than the GPU ever held. */
static struct kl_lines repeated_copies(const struct kl_inquiry *inquiry)
{
    struct kl_lines all = kl_time_lines(inquiry, tally);
    if (inquiry->model->trace->profile)
        return all;
    struct kl_lines rest = kl_time_lines(inquiry, tally_but_set_up);
    double held = (double)inquiry->device->cache.moment[KL_AT_PEAK].ledger.reserved_bytes;
    return all.total[BYTES] - rest.total[BYTES] > 2 * held ? all : rest;
}

static const char *describe(const struct kl_inquiry *inquiry, const double value[KL_TALLY_VALUES],
                            const struct kl_source *source, struct kl_metrics *metrics)
{
    const struct kl_time_view *view = inquiry->time;
    double speed = value[TRANSFER_NS] > 0 ? value[BYTES] / value[TRANSFER_NS] : NAN;
    kl_add_text(metrics, "direction", source->name.traits & KL_TO_HOST ? "to-host" : "to-device");
    kl_add_rate(inquiry, metrics, "copies", value[COPIES] / view->total_ns);
    kl_add_rate(inquiry, metrics, "bytes", value[BYTES] / view->total_ns);
    kl_add_rate(inquiry, metrics, "host_wait_ms", value[HOST_NS] / KL_MS / view->total_ns);
    kl_add_rate(inquiry, metrics, "transfer_ms", value[TRANSFER_NS] / KL_MS / view->total_ns);
    kl_add_number(metrics, "transfer_gb_per_second", speed);
    return kl_format(inquiry->arena, "%s %s",
                     kl_bytes_clamped(value[BYTES] / view->total_ns * view->pace.ns).text,
                     view->pace.per);
}

static const char *cure_for(const struct kl_inquiry *inquiry, const struct kl_line *top,
                            const char *where)
{
    if (!kl_is_pytorch(inquiry))
        return kl_format(inquiry->arena,
                         "Take the host buffer of %s from cudaMallocHost, and copy it "
                         "asynchronously on a stream of its own",
                         where);
    if (kl_source_of_line(inquiry, top)->name.traits & KL_TO_HOST)
        return kl_format(inquiry->arena,
                         "At %s, copy into a pinned tensor of the same dtype with "
                         "non_blocking=True, on a stream of its own, and read it later",
                         where);
    if (top->value[BYTES] < KL_SMALL_COPY_BYTES * top->value[COPIES])
        return kl_format(inquiry->arena,
                         "Make the tensors of %s on the GPU or only once, or pin them and pass "
                         "non_blocking=True",
                         where);
    return kl_format(inquiry->arena,
                     "Pin the memory that %s copies (pin_memory=True), and copy it with "
                     "non_blocking=True on a stream of its own",
                     where);
}

static void report(const struct kl_inquiry *inquiry, const struct kl_lines *lines, double share)
{
    const double *total = lines->total;
    struct kl_finding *finding =
        kl_add_time_finding(inquiry, share >= KL_TIME_WARNING_SHARE, lines, describe);
    const char *where = kl_lines_text(inquiry, finding);
    bool is_large = total[BYTES] >= KL_SMALL_COPY_BYTES * total[COPIES] && total[TRANSFER_NS] > 0;
    finding->title =
        kl_format(inquiry->arena, "Pageable copies: the host is blocked at %s for %s%s.", where,
                  kl_paced_time(inquiry, total[HOST_NS]),
                  is_large ? kl_format(inquiry->arena,
                                       ". Moving %s at %s GB/s takes %s of that; the rest is "
                                       "mostly waiting for earlier kernels",
                                       kl_bytes_clamped(total[BYTES] / inquiry->time->total_ns *
                                                        inquiry->time->pace.ns)
                                           .text,
                                       kl_number(total[BYTES] / total[TRANSFER_NS]).text,
                                       kl_time(fmin(total[TRANSFER_NS], total[HOST_NS]) /
                                               inquiry->time->total_ns * inquiry->time->pace.ns)
                                           .text)
                           : kl_format(inquiry->arena, " by %s, which drain the queue",
                                       kl_rate_text(inquiry, total[COPIES], "small upload")));
    finding->advice =
        kl_format(inquiry->arena, "%s. Wins up to %s.", cure_for(inquiry, lines->line, where),
                  kl_time_gain_text(inquiry, share));
    if (is_large)
        finding->wont_help =
            "an asynchronous copy alone: from or to pageable memory it still blocks.";
}

struct kl_check kl_check_pageable_copy(const struct kl_inquiry *inquiry)
{
    const struct kl_model *model = inquiry->model;
    if (!model->trace->snapshot && (model->driver_memory_has_gap || model->state_is_unknown))
        return (struct kl_check){KL_UNAVAILABLE, KL_MISSING_EVENTS};
    if (!kl_knows_busy_time(inquiry))
        return kl_time_check(inquiry, false);
    struct kl_lines lines = repeated_copies(inquiry);
    double share = kl_gain_share(inquiry, lines.total);
    bool found = share >= KL_TIME_INFO_SHARE && lines.total[COPIES] >= LEAST_COPIES;
    if (found)
        report(inquiry, &lines, share);
    return kl_time_check(inquiry, found);
}

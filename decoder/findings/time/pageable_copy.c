/* Copies through memory that is not pinned. They are slow, block the CPU, and overlap nothing.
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
static bool total_group(const struct kl_rule_input *input, const struct kl_call_group *group,
                        const struct kl_call_sums *sums, double value[KL_TOTAL_VALUES])
{
    const struct kl_time_view *view = input->time;
    value[GAIN_NS] = sums->idle_ns * view->idle_scale + sums->shared_ns * fmin(view->busy_scale, 1);
    value[COPIES] = sums->calls;
    value[BYTES] = sums->calls * (double)group->name.size;
    value[HOST_NS] = sums->host_ns;
    value[TRANSFER_NS] = sums->runs > 0 ? sums->measured_ns : sums->shared_ns;
    return sums->waits > 0 && kl_is_pageable_transfer(&group->name);
}

static bool total_but_set_up(const struct kl_rule_input *input, const struct kl_call_group *group,
                             const struct kl_call_sums *sums, double value[KL_TOTAL_VALUES])
{
    return total_group(input, group, sums, value) &&
           !kl_is_set_up(&input->trace->names, group->name.stack);
}

/* Putting a model on the GPU happens once, unless far more was moved than the GPU ever held. */
static struct kl_lines repeated_copies(const struct kl_rule_input *input)
{
    struct kl_lines all = kl_time_lines(input, total_group);
    if (!kl_has(input->trace, KL_ALLOCATOR_EVENTS))
        return all;
    struct kl_lines rest = kl_time_lines(input, total_but_set_up);
    double held = (double)input->memory->cache.moment[KL_AT_PEAK].usage.reserved_bytes;
    return all.total[BYTES] - rest.total[BYTES] > 2 * held ? all : rest;
}

static const char *describe(const struct kl_rule_input *input, const double value[KL_TOTAL_VALUES],
                            const struct kl_call_group *group, struct kl_metrics *metrics)
{
    const struct kl_time_view *view = input->time;
    double speed = value[TRANSFER_NS] > 0 ? value[BYTES] / value[TRANSFER_NS] : NAN;
    kl_add_text(metrics, "direction", group->name.traits & KL_TO_HOST ? "to-host" : "to-device");
    kl_add_rate(input, metrics, "copies", value[COPIES] / view->total_ns);
    kl_add_rate(input, metrics, "bytes", value[BYTES] / view->total_ns);
    kl_add_rate(input, metrics, "host_wait_ms", value[HOST_NS] / KL_MS / view->total_ns);
    kl_add_rate(input, metrics, "transfer_ms", value[TRANSFER_NS] / KL_MS / view->total_ns);
    kl_add_number(metrics, "transfer_gb_per_second", speed);
    return kl_format(input->arena, "%s %s",
                     kl_bytes_clamped(value[BYTES] / view->total_ns * view->pace.ns).text,
                     view->pace.per);
}

static const char *fix_for(const struct kl_rule_input *input, const struct kl_line *top,
                           const char *where)
{
    const struct kl_call_key *call = &kl_group_of_line(input, top)->name;
    enum kl_meaning meaning = KL_PAGEABLE_UPLOAD;
    if (call->traits & KL_TO_HOST)
        meaning = KL_PAGEABLE_DOWNLOAD;
    else if (top->value[BYTES] < KL_SMALL_COPY_BYTES * top->value[COPIES])
        meaning = KL_SMALL_PAGEABLE_UPLOAD;
    return kl_fix_at(input, meaning, call->stack, where);
}

static void report(const struct kl_rule_input *input, const struct kl_lines *lines, double share)
{
    const double *total = lines->total;
    struct kl_finding *finding =
        kl_add_time_finding(input, share >= KL_TIME_WARNING_SHARE, lines, describe);
    const char *where = kl_lines_text(input, finding);
    bool is_large = total[BYTES] >= KL_SMALL_COPY_BYTES * total[COPIES] && total[TRANSFER_NS] > 0;
    finding->title =
        kl_format(input->arena, "Pageable copies: the CPU is blocked at %s for %s%s.", where,
                  kl_paced_time(input, total[HOST_NS]),
                  is_large ? kl_format(input->arena,
                                       ". Moving %s at %s GB/s takes %s of that; the rest is "
                                       "mostly waiting for earlier kernels",
                                       kl_bytes_clamped(total[BYTES] / input->time->total_ns *
                                                        input->time->pace.ns)
                                           .text,
                                       kl_number(total[BYTES] / total[TRANSFER_NS]).text,
                                       kl_time(fmin(total[TRANSFER_NS], total[HOST_NS]) /
                                               input->time->total_ns * input->time->pace.ns)
                                           .text)
                           : kl_format(input->arena, " by %s, each of which syncs with the GPU",
                                       kl_rate_text(input, total[COPIES], "small transfer")));
    finding->advice =
        kl_format(input->arena, "%s. Saves up to %s.", fix_for(input, lines->line, where),
                  kl_time_gain_text(input, share));
    if (is_large)
        finding->wont_help =
            "an asynchronous copy alone: with pageable memory, the copy still blocks.";
}

struct kl_check kl_check_pageable_copy(const struct kl_rule_input *input)
{
    if (input->memory->process->driver_memory_has_gap || input->memory->process->state_is_unknown)
        return (struct kl_check){KL_UNAVAILABLE, KL_MISSING_EVENTS};
    if (!kl_knows_busy_time(input))
        return kl_time_check(input, false);
    struct kl_lines lines = repeated_copies(input);
    double share = kl_gain_share(input, lines.total);
    bool found = share >= KL_TIME_INFO_SHARE && lines.total[COPIES] >= LEAST_COPIES;
    if (found)
        report(input, &lines, share);
    return kl_time_check(input, found);
}

#include "decoder/findings/report/verdict.h"

#include <math.h>

/* A GPU less busy than this is not called healthy, even when no rule can say why. */
#define HEALTHY_BUSY_SHARE 0.75

static const char *verdict_without_warnings(struct kl_report *report)
{
    size_t clean_count = 0;
    bool is_partial = false;
    double least_busy = 1;
    bool is_slowed = false; /* that device, by CUPTI */
    double most_waiting = 0;
    const char *underuse = NULL;
    for (size_t rule = 0; rule < KL_RULE_COUNT; rule++) {
        clean_count +=
            kl_rules[rule].area != KL_ABOUT_ENDING &&
            (report->check[rule].status == KL_CLEAN || report->check[rule].status == KL_FOUND);
        is_partial |= report->check[rule].status == KL_UNAVAILABLE;
    }
    if (!clean_count)
        return report->ending ? "Nothing else could be checked."
                              : "Nothing could be checked in this file.";
    for (size_t index = 0; index < report->processes.count; index++) {
        const struct kl_summary *process = &report->processes.item[index];
        for (size_t device = 0; device < process->device_count; device++) {
            const struct kl_time_summary *time = process->device[device].time;
            if (process->device[device].busy_share < least_busy) {
                least_busy = process->device[device].busy_share;
                is_slowed = time && time->basis == KL_BASIS_EXACT;
            }
            if (time)
                most_waiting =
                    fmax(most_waiting, time->category_ns[KL_BUSY_COMMUNICATION] / time->total_ns);
            if (time && time->throttle_cause)
                underuse = kl_format(&report->arena, "its clocks were throttled by %s",
                                     time->throttle_cause);
            if (time && time->neighbour_share > 0)
                underuse =
                    kl_format(&report->arena, "another process used it for %s of the time or more",
                              kl_percent(time->neighbour_share).text);
        }
    }
    const char *all_clear =
        report->ending ? "Until then, no problem showed" : "Nothing worth fixing";
    const char *opening = is_partial
                              ? kl_format(&report->arena, "%s in what could be checked", all_clear)
                              : all_clear;
    report->is_underused =
        underuse || least_busy < HEALTHY_BUSY_SHARE || 1 - most_waiting < HEALTHY_BUSY_SHARE;
    if (underuse)
        return kl_format(&report->arena, "%s in the job, but look at the GPU: %s.", all_clear,
                         underuse);
    if (!report->is_underused)
        return kl_format(&report->arena, "%s.", opening);
    if (most_waiting > 1 - least_busy)
        return kl_format(
            &report->arena,
            "%s, though the GPU spent %s of the time in NCCL with no compute overlapping.", opening,
            kl_percent(most_waiting).text);
    return kl_format(&report->arena, "%s, though the GPU was idle %s of the time%s.", opening,
                     kl_percent(1 - least_busy).text,
                     is_slowed ? "; the profiling overhead causes some of that" : "");
}

static const char *headline_of(struct kl_report *report, const struct kl_finding *finding)
{
    return kl_format(&report->arena, "%s%s%s%s", kl_finding_prefix(report, finding), finding->title,
                     finding->first_action ? " " : "",
                     finding->first_action ? finding->first_action : "");
}

void kl_give_verdict(struct kl_report *report)
{
    const struct kl_finding *top = report->findings.count ? report->findings.item : NULL;
    for (size_t index = 0; index < report->findings.count && !report->ending; index++) {
        const struct kl_finding *finding = &report->findings.item[index];
        if (finding->severity == KL_INFO && kl_rule_named(finding->rule)->area == KL_ABOUT_ENDING)
            report->ending = finding;
    }
    if (top && top->severity >= KL_WARNING) {
        report->verdict = headline_of(report, top);
        report->table = &top->table;
    } else {
        report->verdict = verdict_without_warnings(report);
    }
    if (report->ending)
        report->verdict = kl_format(&report->arena, "%s %s", headline_of(report, report->ending),
                                    report->verdict);
}

#include "decoder/findings/report.h"

#include <stdlib.h>

#include "decoder/findings/settings.h"

/* A GPU less busy than this is not called healthy, even when no rule can say why. */
#define HEALTHY_BUSY_SHARE 0.75

static bool was_used(const struct kl_model *model, const struct kl_device_model *device)
{
    return device &&
           (device->launches || device->cache.has_sequence || device->timeline.sources.count > 1 ||
            device->peak_held_bytes || device->refusal.happened || model->trace->snapshot ||
            model->trace->unreadable_chunks);
}

static void run_rules(struct kl_report *report, struct kl_inquiry inquiry,
                      struct kl_replays replays[KL_MAX_DEVICES])
{
    for (inquiry.device_index = 0; inquiry.device_index < KL_MAX_DEVICES; inquiry.device_index++) {
        inquiry.replays = &replays[inquiry.device_index];
        inquiry.device = inquiry.model->device[inquiry.device_index];
        if (!was_used(inquiry.model, inquiry.device))
            continue;
        struct kl_time_view time = kl_time_view_of(inquiry.device);
        inquiry.time = &time;
        for (size_t rule = 0; rule < KL_RULE_COUNT; rule++) {
            inquiry.rule = kl_rules[rule].name;
            struct kl_check check = {
                KL_NOTHING_TO_CHECK,
                "a profile does not show whose memory it is; record the job with `kernalin run`"};
            if (kl_rules[rule].area != KL_ABOUT_MEMORY || !inquiry.model->trace->profile)
                check = kl_rules[rule].check(&inquiry);
            if (check.status >= report->check[rule].status)
                report->check[rule] = check;
        }
    }
}

void kl_report_add(struct kl_report *report, const char *path, kl_progress *progress, void *context)
{
    const char *error = NULL;
    struct kl_trace *trace = kl_trace_open(path, &report->arena, &error);
    if (!trace) {
        *KL_PUSH(&report->unread) = (struct kl_unread){kl_keep(&report->arena, path), error};
        return;
    }
    struct kl_model *model = kl_model_build(
        trace, (struct kl_model_options){report->when, .progress = progress, .context = context});
    struct kl_sites sites = kl_sites_new(trace, &report->arena);
    struct kl_inquiry inquiry = {
        .model = model,
        .process = report->processes.count,
        .limit_bytes = report->limit_bytes,
        .sites = &sites,
        .arena = &report->arena,
        .findings = &report->findings,
    };
    struct kl_replays replays[KL_MAX_DEVICES] = {0};
    run_rules(report, inquiry, replays);
    kl_summarize(KL_PUSH(&report->processes), path, inquiry, replays);
    kl_sites_free(&sites);
    kl_model_free(model);
    kl_trace_close(trace);
}

static int most_pressing_first(const void *left, const void *right)
{
    const struct kl_finding *one = left;
    const struct kl_finding *other = right;
    int order = KL_DESCENDING(one->severity, other->severity);
    if (!order)
        order = KL_DESCENDING(one->gain_share, other->gain_share);
    return order ? order : KL_DESCENDING(other->process, one->process);
}

const char *kl_process_prefix(struct kl_report *report, const struct kl_summary *process)
{
    if (report->processes.count < 2)
        return "";
    if (process->is_snapshot || (process->is_profile && process->identity.rank < 0))
        return kl_format(&report->arena, "%s: ", process->path);
    if ((process->has_header || process->is_profile) && process->identity.rank >= 0)
        return kl_format(&report->arena, "Rank %d: ", process->identity.rank);
    return kl_format(&report->arena, "Process %u: ", process->identity.pid);
}

static const char *calm_verdict(struct kl_report *report)
{
    size_t clean_count = 0;
    bool is_partial = false;
    double least_busy = 1;
    const char *hindrance = NULL;
    for (size_t rule = 0; rule < KL_RULE_COUNT; rule++) {
        clean_count +=
            report->check[rule].status == KL_CLEAN || report->check[rule].status == KL_FOUND;
        is_partial |= report->check[rule].status == KL_UNAVAILABLE;
    }
    if (!clean_count)
        return "Nothing could be checked in this file.";
    for (size_t index = 0; index < report->processes.count; index++) {
        const struct kl_summary *process = &report->processes.item[index];
        for (size_t device = 0; device < process->device_count; device++) {
            const struct kl_time_account *time = process->device[device].time;
            if (process->device[device].busy_share < least_busy)
                least_busy = process->device[device].busy_share;
            if (time && time->throttle_cause)
                hindrance = kl_format(&report->arena, "its clocks were held down by %s",
                                      time->throttle_cause);
            if (time && time->neighbour_share > 0)
                hindrance =
                    kl_format(&report->arena, "another process had it for %s of the time or more",
                              kl_percent(time->neighbour_share).text);
        }
    }
    const char *calm =
        is_partial ? "Nothing worth fixing in what could be checked" : "Nothing worth fixing";
    report->is_hindered = hindrance || least_busy < HEALTHY_BUSY_SHARE;
    if (hindrance)
        return kl_format(&report->arena, "%s in the job, but look at the GPU: %s.",
                         "Nothing worth fixing", hindrance);
    if (!report->is_hindered)
        return kl_format(&report->arena, "%s.", calm);
    return kl_format(&report->arena, "%s, though the GPU was idle %s of the time.", calm,
                     kl_percent(1 - least_busy).text);
}

void kl_report_conclude(struct kl_report *report)
{
    kl_sort(report->findings.item, report->findings.count, sizeof *report->findings.item,
            most_pressing_first);
    for (size_t rule = 0; rule < KL_RULE_COUNT; rule++) {
        if (!report->check[rule].reason)
            report->check[rule].reason = "the trace holds no GPU work";
    }
    const struct kl_finding *top = report->findings.count ? report->findings.item : NULL;
    if (top && top->severity >= KL_WARNING) {
        report->verdict =
            kl_format(&report->arena, "%s%s",
                      kl_process_prefix(report, &report->processes.item[top->process]), top->title);
        report->exhibit = &top->exhibit;
    } else {
        report->verdict = calm_verdict(report);
    }
}

void kl_report_free(struct kl_report *report)
{
    free(report->processes.item);
    free(report->unread.item);
    free(report->findings.item);
    kl_arena_free(&report->arena);
}

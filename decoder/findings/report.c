#include "decoder/findings/report.h"

#include <stdlib.h>

/* A GPU less busy than this is not called healthy, even when no rule can say why. */
#define HEALTHY_BUSY_SHARE 0.75

static bool was_used(const struct kl_model *model, const struct kl_device_model *device)
{
    return device && (device->launches || device->cache.has_sequence || device->issuing.last_ns ||
                      model->trace->unreadable_chunks);
}

static void run_rules(struct kl_report *report, struct kl_inquiry inquiry)
{
    for (inquiry.device_index = 0; inquiry.device_index < KL_MAX_DEVICES; inquiry.device_index++) {
        inquiry.device = inquiry.model->device[inquiry.device_index];
        for (size_t rule = 0; was_used(inquiry.model, inquiry.device) && rule < KL_RULE_COUNT;
             rule++) {
            inquiry.rule = kl_rules[rule].name;
            struct kl_check check = kl_rules[rule].check(&inquiry);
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
    struct kl_model *model = kl_model_build(trace, (struct kl_when){0}, progress, context);
    struct kl_sites sites = kl_sites_new(trace, &report->arena);
    struct kl_inquiry inquiry = {
        .model = model,
        .process = report->processes.count,
        .sites = &sites,
        .arena = &report->arena,
        .findings = &report->findings,
    };
    kl_summarize(KL_PUSH(&report->processes), path, inquiry);
    run_rules(report, inquiry);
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
    if (process->has_header && process->identity.rank >= 0)
        return kl_format(&report->arena, "Rank %d: ", process->identity.rank);
    return kl_format(&report->arena, "Process %u: ", process->identity.pid);
}

static const char *list_clean_rules(struct kl_report *report, size_t clean_count)
{
    const char *list = "";
    for (size_t rule = 0, listed = 0; rule < KL_RULE_COUNT; rule++) {
        if (report->check[rule].status != KL_CLEAN && report->check[rule].status != KL_FOUND)
            continue;
        const char *joint = ++listed == clean_count ? " or " : ", ";
        char *name = kl_format(&report->arena, "%s", kl_rules[rule].name);
        for (char *dash = name; (dash = strchr(dash, '-'));)
            *dash = ' ';
        list = kl_format(&report->arena, "%s%s%s", list, listed > 1 ? joint : "", name);
    }
    return list;
}

static const char *calm_verdict(struct kl_report *report)
{
    size_t clean_count = 0;
    double least_busy = 1;
    for (size_t rule = 0; rule < KL_RULE_COUNT; rule++)
        clean_count +=
            report->check[rule].status == KL_CLEAN || report->check[rule].status == KL_FOUND;
    if (!clean_count)
        return "Nothing could be checked in this trace.";
    for (size_t index = 0; index < report->processes.count; index++) {
        const struct kl_summary *process = &report->processes.item[index];
        for (size_t device = 0; device < process->device_count; device++) {
            if (process->device[device].busy_share < least_busy)
                least_busy = process->device[device].busy_share;
        }
    }
    const char *list = list_clean_rules(report, clean_count);
    if (least_busy >= HEALTHY_BUSY_SHARE)
        return kl_format(&report->arena, "No %s worth fixing.", list);
    return kl_format(&report->arena, "No %s worth fixing, though the GPU was idle %s of the time.",
                     list, kl_percent(1 - least_busy).text);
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
    for (size_t index = report->processes.count; index--;) {
        if (report->processes.item[index].stoppage.sentence &&
            !(top && top->severity == KL_CRITICAL))
            report->stopped = &report->processes.item[index];
    }

    if (report->stopped) {
        report->verdict =
            kl_format(&report->arena, "%s%s", kl_process_prefix(report, report->stopped),
                      report->stopped->stoppage.sentence);
        report->exhibit = &report->stopped->stoppage.exhibit;
    } else if (top && top->severity >= KL_WARNING) {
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

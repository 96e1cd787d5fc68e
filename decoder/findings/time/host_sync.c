/* The host waits for a result, and the GPU then waits for the host. Only the second is a gain. */
#include "decoder/findings/time/time_rule.h"

enum {
    LEAST_WAITS = 3
};

enum value {
    GAIN_NS,
    WAITS,
    HOST_NS,
    OWN_NS, /* the gain, less what speeding up the host would win as well */
};

enum cause {
    READ_BACK,
    PRINTING,
    SHAPE,
    SCALER,
    UPLOAD,
    SYNCHRONIZE,
};

static const struct {
    const char *name;
    const char *doing;
    const char *fix;
} wordings[] = {
    [READ_BACK] = {"read-back", "reads a result back (.item(), .cpu(), or a tensor in a condition)",
                   "Keep the values of %s on the GPU (torch.where, or a running sum there) and "
                   "read them every so many steps"},
    [PRINTING] = {"printing", "prints a tensor", "Print at %s only every so many steps"},
    [SHAPE] = {"data-dependent-shape", "makes a tensor whose shape depends on the data",
               "At %s, keep a fixed shape: torch.where or a product with the mask, in place of "
               "x[mask], nonzero() or unique()"},
    [SCALER] = {"grad-scaler", "has GradScaler read back its check for infinities",
                "Give the optimizer of %s fused=True, or train in bfloat16 with no GradScaler"},
    [UPLOAD] = {"blocking-upload", "waits for an upload from pinned memory",
                "Pass non_blocking=True at %s"},
    [SYNCHRONIZE] = {"synchronize", "synchronizes",
                     "Drop the synchronization at %s, or make it rare"},
};

static bool total_group(const struct kl_rule_input *input, const struct kl_call_group *group,
                        const struct kl_call_sums *sums, double value[KL_TOTAL_VALUES])
{
    value[OWN_NS] = sums->idle_ns * input->time->idle_scale;
    value[GAIN_NS] = value[OWN_NS] + sums->exposed_ns * input->time->idle_scale;
    value[WAITS] = sums->waits;
    value[HOST_NS] = sums->host_ns;
    return sums->waits > 0 && !kl_is_pageable_transfer(&group->name);
}

static bool has_any(const char *text, const char *const *marks)
{
    for (; text && *marks; marks++) {
        if (strstr(text, *marks))
            return true;
    }
    return false;
}

/* The recorder sees no operator's name, but these kernels count what a mask selects. */
static bool counts_selected(const struct kl_rule_input *input, uint32_t stack)
{
    static const char *const marks[] = {"NonZero",       "nonzero", "DeviceSelect",
                                        "DeviceCompact", "unique",  NULL};
    const struct kl_table *groups = &input->device->timeline.groups;
    const struct kl_names *names = &input->model->trace->names;
    for (size_t index = 0; stack && index < groups->count; index++) {
        const struct kl_call_key *name = &kl_call_group_at(groups, index)->name;
        const struct kl_name *kernel = kl_name(names, name->what, KL_NAME_KERNEL);
        if (name->stack == stack && name->role == KL_ROLE_KERNEL && kernel &&
            has_any(kl_string(names, kernel->kernel.name), marks))
            return true;
    }
    return false;
}

static enum cause cause_of(const struct kl_rule_input *input, const struct kl_call_key *name)
{
    static const char *const selections[] = {"aten::nonzero",           "aten::masked_select",
                                             "aten::_unique",           "aten::unique",
                                             "aten::repeat_interleave", NULL};
    const struct kl_names *names = &input->model->trace->names;
    if (name->role == KL_ROLE_WAIT)
        return SYNCHRONIZE;
    if (name->traits & KL_TO_DEVICE)
        return UPLOAD;
    enum cause cause = counts_selected(input, name->stack) ? SHAPE : READ_BACK;
    const struct kl_name *frame = NULL;
    for (uint32_t stack = name->stack; (frame = kl_frame(names, stack));
         stack = frame->frame.caller) {
        const char *file = kl_string(names, frame->frame.file);
        if (file && strstr(file, "_tensor_str.py"))
            return PRINTING;
        if (file && strstr(file, "amp/grad_scaler.py"))
            return SCALER;
        if (has_any(kl_string(names, frame->frame.function), selections))
            cause = SHAPE;
    }
    return cause;
}

static const char *describe(const struct kl_rule_input *input, const double value[KL_TOTAL_VALUES],
                            const struct kl_call_group *group, struct kl_metrics *metrics)
{
    double total_ns = input->time->total_ns;
    kl_add_text(metrics, "cause", wordings[cause_of(input, &group->name)].name);
    kl_add_rate(input, metrics, "syncs", value[WAITS] / total_ns);
    kl_add_rate(input, metrics, "host_wait_ms", value[HOST_NS] / KL_MS / total_ns);
    return kl_rate_text(input, value[WAITS], "sync");
}

static const char *doing(const struct kl_rule_input *input, enum cause cause)
{
    return cause == READ_BACK && !kl_is_pytorch(input) ? "reads a result back"
                                                       : wordings[cause].doing;
}

static const char *fix_at(const struct kl_rule_input *input, enum cause cause, const char *where)
{
    const char *fix = wordings[cause].fix;
    if (cause != SYNCHRONIZE && !kl_is_pytorch(input))
        fix = "Make the copy at %s asynchronous, with pinned memory, and use it a step later";
    const char *gap = strstr(fix, "%s");
    return kl_format(input->arena, "%.*s%s%s", (int)(gap - fix), fix, where, gap + 2);
}

static void report(const struct kl_rule_input *input, const struct kl_lines *lines, double share)
{
    enum cause cause = cause_of(input, &kl_group_of_line(input, lines->line)->name);
    struct kl_finding *finding =
        kl_add_time_finding(input, share >= KL_TIME_WARNING_SHARE, lines, describe);
    const char *where = kl_site_text(input->arena, &finding->site);
    bool has_others = finding->table.blamed_line_count > 1;
    finding->title = kl_format(
        input->arena,
        "Host syncs: %s %s. With %s%s the host waits %s, and the GPU is idle %s as a result.",
        where, doing(input, cause), kl_rate_text(input, lines->total[WAITS], "sync"),
        has_others ? " in all" : "", kl_paced_time(input, lines->total[HOST_NS]),
        kl_paced_time(input, lines->total[GAIN_NS]));
    finding->advice = kl_format(input->arena, "%s%s. Wins up to %s.", fix_at(input, cause, where),
                                has_others ? "; treat the other lines likewise" : "",
                                kl_time_gain_text(input, share));
}

struct kl_check kl_check_host_sync(const struct kl_rule_input *input)
{
    if (!kl_knows_busy_time(input))
        return kl_time_check(input, false);
    struct kl_lines lines = kl_time_lines(input, total_group);
    double own_share = lines.total[OWN_NS] / input->time->total_ns;
    double share = kl_gain_share(input, lines.total);
    bool found = own_share >= KL_TIME_INFO_SHARE && lines.total[WAITS] >= LEAST_WAITS;
    if (found)
        report(input, &lines, share);
    return kl_time_check(input, found);
}

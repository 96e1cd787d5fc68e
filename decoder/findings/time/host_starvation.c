/* The GPU has nothing to do while the CPU makes no CUDA call at all: it is loading or preparing.
 */
#include "decoder/findings/time/time_rule.h"

/* A server waits for requests, which come unevenly. A loop that prepares each input does not. */
#define MAX_EVEN_P95_FACTOR 2.0

#define LEAST_PLAN_NS (10.0 * KL_MS) /* one takes 60 ms for an H100 */

enum {
    LEAST_STALLS = 3,
    LEAST_LOADER_STALLS = 2, /* as at the start of each epoch */
};

enum value {
    GAIN_NS,
    STALLS,
    PLANS_NS, /* the part of the gain that is cuDNN's */
};

static bool pauses_long(const struct kl_call_sums *sums)
{
    return sums->stall_ns > sums->stalls * LEAST_PLAN_NS;
}

/* Long pauses before a few of an operator's calls, where that runs cuDNN's attention. */
static bool builds_plans(const struct kl_rule_input *input, const struct kl_call_group *stalled)
{
    const struct kl_table *groups = &input->gpu->groups;
    double stalls = 0;
    double launches = 0;
    if (!stalled->name.stack || !pauses_long(&stalled->sums[input->time->index]))
        return false;
    for (size_t index = 0; index < groups->count; index++) {
        const struct kl_call_group *group = kl_call_group_at(groups, index);
        const struct kl_call_sums *sums = &group->sums[input->time->index];
        if (group->name.stack != stalled->name.stack)
            continue;
        const char *name = group->name.role == KL_ROLE_KERNEL
                               ? kl_kernel_name(input->sites, (uint32_t)group->name.what, false)
                               : NULL;
        stalls += pauses_long(sums) ? sums->stalls : 0;
        launches += kl_kernel_means(name, KL_PLANNED_ATTENTION) ? sums->calls : 0;
    }
    return launches > 2 * stalls;
}

static bool total_group(const struct kl_rule_input *input, const struct kl_call_group *group,
                        const struct kl_call_sums *sums, double value[KL_TOTAL_VALUES])
{
    value[GAIN_NS] = sums->stall_ns * input->time->idle_scale;
    value[STALLS] = sums->stalls;
    value[PLANS_NS] = builds_plans(input, group) ? value[GAIN_NS] : 0;
    /* Any other pause within a backward pass is the framework's own work. */
    return sums->stall_ns > 0 &&
           (!kl_has(input->trace, KL_WHOLE_RUN) || kl_persists(input, sums->latest_stall_ns)) &&
           (value[PLANS_NS] > 0 || !kl_site_of(input->sites, group->name.stack).backward_node);
}

static bool is_loader(const struct kl_call_group *group)
{
    return group->name.role == KL_ROLE_INPUT && group->name.what != KL_FROM_PEERS;
}

/* One long pause, such as for a checkpoint, is shown as a slow step. A profile may be of one step.
 */
static void keep_recurring(const struct kl_rule_input *input, struct kl_lines *lines)
{
    double steps = (double)input->time->totals->steps.lengths.count;
    size_t kept = 0;
    memset(lines->total, 0, sizeof lines->total);
    for (const struct kl_line *line = lines->line; line < lines->line + lines->count; line++) {
        bool loads = is_loader(kl_group_of_line(input, line));
        if (line->value[STALLS] < (loads ? LEAST_LOADER_STALLS : LEAST_STALLS) &&
            !(!kl_has(input->trace, KL_WHOLE_RUN) && steps > 0 && line->value[STALLS] >= steps &&
              (loads || steps > 1)))
            continue;
        lines->total[GAIN_NS] += line->value[GAIN_NS];
        lines->total[STALLS] += line->value[STALLS];
        lines->total[PLANS_NS] += line->value[PLANS_NS];
        lines->line[kept++] = *line;
    }
    lines->count = kept;
}

static bool is_mostly_plans(const double value[KL_TOTAL_VALUES])
{
    return value[PLANS_NS] > value[GAIN_NS] / 2;
}

static const char *describe(const struct kl_rule_input *input, const double value[KL_TOTAL_VALUES],
                            const struct kl_call_group *group, struct kl_metrics *metrics)
{
    const char *cause = is_loader(group) ? "data-loader" : "host-work";
    kl_add_text(metrics, "cause", is_mostly_plans(value) ? "cudnn-plans" : cause);
    kl_add_rate(input, metrics, "stalls", value[STALLS] / input->time->total_ns);
    return is_loader(group) ? "waiting for the DataLoader"
                            : kl_format(input->arena, "in CPU work before this line, %s",
                                        kl_rate_text(input, value[STALLS], "pause"));
}

static bool has_even_steps(const struct kl_rule_input *input)
{
    const struct kl_histogram *steps = &input->time->totals->steps.lengths;
    return input->time->pace.stepped &&
           kl_quantile(steps, 0.95) <= MAX_EVEN_P95_FACTOR * kl_quantile(steps, 0.5);
}

/* The median step is no measure of a loader that is slow only now and then. */
static bool comes_in_bursts(const struct kl_rule_input *input, double share)
{
    const struct kl_time_view *view = input->time;
    return view->pace.stepped && view->pace.ns - kl_quantile(&view->totals->steps.lengths, 0.5) >
                                     share * view->pace.ns / 2;
}

static const char *top_gain_text(const struct kl_rule_input *input,
                                 const struct kl_finding *finding)
{
    return kl_time_gain_text(
        input, kl_metric_of(&finding->table.blamed_line[0].metrics, "gain_share")->number);
}

static void explain_loader(const struct kl_rule_input *input, struct kl_finding *finding,
                           uint32_t stack)
{
    bool bursts = comes_in_bursts(input, finding->gain_share);
    const char *line = finding->site.place.line ? kl_site_text(input->arena, &finding->site) : NULL;
    const char *where = line ? kl_format(input->arena, " at %s", line) : "";
    finding->title = kl_format(
        input->arena,
        "GPU starvation: the GPU idles %s of the time while the CPU waits for the DataLoader%s%s.",
        kl_percent(finding->gain_share).text, where, bursts ? ", in a few slow steps" : "");
    finding->advice = kl_format(
        input->arena, "%s. Saves up to %s.",
        kl_fix_at(input, bursts ? KL_LOADER_STALLS_AT_TIMES : KL_DATA_LOADING, stack, line),
        top_gain_text(input, finding));
}

static void explain_host_work(const struct kl_rule_input *input, struct kl_finding *finding,
                              const struct kl_call_group *group)
{
    const struct kl_call_group *before =
        kl_call_group_at(&input->gpu->groups, group->stalled_after);
    struct kl_site from = kl_site_of(input->sites, before->name.stack);
    const char *to = kl_site_text(input->arena, &finding->site);
    const char *where =
        from.key && from.key != finding->site.key
            ? kl_format(input->arena, "between %s and %s", kl_site_text(input->arena, &from), to)
            : kl_format(input->arena, "before %s", to);
    finding->title = kl_format(input->arena,
                               "GPU starvation: the GPU idles %s of the time while the CPU works "
                               "without calling CUDA, mostly %s.",
                               kl_percent(finding->gain_share).text, where);
    finding->advice = kl_format(
        input->arena,
        "Speed up the CPU code %s, or move it to a background worker%s. Saves up to %s.", where,
        input->run->steady.steps ? "" : ", unless the job is waiting for requests there",
        top_gain_text(input, finding));
}

static void explain_plans(const struct kl_rule_input *input, struct kl_finding *finding,
                          uint32_t stack, double share)
{
    const char *where = kl_site_text(input->arena, &finding->site);
    finding->title =
        kl_format(input->arena,
                  "GPU starvation: the GPU idles %s of the time in long pauses "
                  "before cuDNN's attention at %s, which builds a plan for each new shape.",
                  kl_percent(share).text, where);
    finding->advice = kl_format(input->arena, "%s. Saves up to %s.",
                                kl_fix_at(input, KL_PLANNED_ATTENTION, stack, where),
                                kl_time_gain_text(input, share));
}

struct kl_check kl_check_host_starvation(const struct kl_rule_input *input)
{
    if (!kl_knows_busy_time(input) || input->trace->lost[KL_LOSS_CALLS])
        return kl_time_check(input, false);
    struct kl_lines lines = kl_time_lines(input, total_group);
    keep_recurring(input, &lines);
    double share = kl_gain_share(input, lines.total);
    if (!lines.count || share < KL_TIME_INFO_SHARE)
        return kl_time_check(input, false);

    /* Pauses all over the program mean a slow CPU, and no one change removes them. */
    const struct kl_call_group *group = kl_group_of_line(input, lines.line);
    if (!is_mostly_plans(lines.line[0].value))
        lines.total[PLANS_NS] = 0; /* the finding is about its first line */
    bool plans = is_mostly_plans(lines.total);
    double one_share = plans ? lines.total[PLANS_NS] / input->time->total_ns
                             : kl_gain_share(input, lines.line[0].value);
    bool is_large = one_share >= KL_TIME_WARNING_SHARE;
    bool is_a_fault =
        plans || is_loader(group) || input->run->steady.steps || has_even_steps(input);
    struct kl_finding *finding =
        kl_add_time_finding(input, is_a_fault && is_large, &lines, describe);
    if (plans)
        explain_plans(input, finding, group->name.stack, one_share);
    else if (is_loader(group))
        explain_loader(input, finding, group->name.stack);
    else
        explain_host_work(input, finding, group);
    finding->wont_help =
        "a faster GPU, or fewer launches: nothing is launched during these pauses.";
    return kl_time_check(input, true);
}

#include "decoder/findings/time/steady_time.h"

#include <math.h>

#define LEAST_TIMED_NS (100.0 * KL_MS)
#define LEAST_TIMED_SHARE 0.8
/* Timeline mode was asked for, so it is preferred as soon as there is enough of it. */
#define ENOUGH_EXACT_NS (100.0 * KL_MS)
/* Three times what the estimates are meant to be good to. */
#define LEAST_NEIGHBOUR_SHARE 0.15
#define LEAST_OWN_TIMED_SHARE 0.99
#define MOST_TIMING_ERROR 1.2
/* Less than this is a few launches, and no steady state. */
#define LEAST_SYNCED_NS (10.0 * KL_MS)
#define LEAST_THROTTLED_SHARE 0.2
/* A busy GPU often sits at its power cap with no loss worth naming. */
#define CAPPED_CLOCK_SHARE 0.95
#define LEAST_SHOWN_SHARE 0.005

enum {
    LEAST_DRAINS = 3,
    NAME_COLUMNS = 24,
};

const char *const kl_category_labels[KL_TIME_CATEGORIES] = {
    "computing",
    "communication",
    "copies",
    "idle: launching kernels",
    "idle: CPU-GPU syncs",
    "idle: driver allocations",
    "idle: other CPU work",
    "idle: waiting for ranks",
    "idle: unexplained",
};

static double sum_of(const double *category_ns, unsigned from, unsigned end)
{
    double ns = 0;
    for (unsigned category = from; category < end; category++)
        ns += category_ns[category];
    return ns;
}

static enum kl_basis basis_of(const struct kl_time_view *view)
{
    const struct kl_time_totals *totals = view->totals;
    if (view->total_ns <= 0)
        return KL_BASIS_NONE;
    if (view->index == KL_TIME_EXACT)
        return KL_BASIS_EXACT;
    if (totals->launches > 0 && totals->timed_launches >= LEAST_TIMED_SHARE * totals->launches &&
        view->total_ns >= LEAST_TIMED_NS)
        return KL_BASIS_TIMED;
    if (totals->counted_ns >= KL_LEAST_SAMPLED_NS)
        return KL_BASIS_COUNTERS;
    return totals->drains >= LEAST_DRAINS && view->total_ns >= LEAST_SYNCED_NS ? KL_BASIS_SYNCS
                                                                               : KL_BASIS_NONE;
}

double kl_own_work_ns(const struct kl_device_time *gpu, enum kl_time_class time_class)
{
    const struct kl_time_totals *totals = &gpu->totals[time_class];
    double ns = 0;
    if ((!gpu->is_shared && !gpu->has_turns) || time_class == KL_TIME_EXACT ||
        totals->timed_launches < LEAST_OWN_TIMED_SHARE * totals->launches)
        return NAN;
    for (size_t index = 0; index < gpu->groups.count; index++) {
        const struct kl_call_group *group = kl_call_group_at(&gpu->groups, index);
        ns += group->name.role <= KL_ROLE_MEMSET ? kl_gpu_ns(group, time_class) : 0;
    }
    return ns;
}

/* The GPU was busy, or the job was waiting for it, for longer than the job's work takes. */
static double share_beyond_own_work(const struct kl_time_view *view, bool has_turns)
{
    const struct kl_time_totals *totals = view->totals;
    double busy = totals->counted_ns >= KL_LEAST_SAMPLED_NS
                      ? totals->counted_busy_ns / totals->counted_ns
                      : sum_of(totals->category_ns, 0, KL_BUSY_CATEGORIES) / view->total_ns;
    double share = busy - (has_turns ? 1 : MOST_TIMING_ERROR) * view->own_ns / view->total_ns;
    return share >= LEAST_NEIGHBOUR_SHARE && 2 * totals->alone_ns <= totals->read_ns ? share : 0;
}

static double neighbour_share(const struct kl_time_view *view)
{
    const struct kl_time_totals *totals = view->totals;
    bool is_exact = view->basis == KL_BASIS_EXACT;
    if ((is_exact ? totals->counted_ns : totals->compared_ns) < KL_LEAST_SAMPLED_NS ||
        2 * totals->alone_ns > totals->read_ns)
        return 0;
    double own = sum_of(totals->category_ns, 0, KL_BUSY_CATEGORIES) / view->total_ns;
    double share = is_exact ? totals->counted_busy_ns / totals->counted_ns - own
                            : totals->surplus_ns / totals->compared_ns;
    return share >= LEAST_NEIGHBOUR_SHARE ? share : 0;
}

/* The samples decide how much was busy, within the doubt over whether they count copies. With a
 * neighbour they are not the job's alone, and only bound it. */
static double sampled_busy_ns(const struct kl_time_view *view, double busy_ns)
{
    double counted_ns = view->totals->counted_busy_ns / view->totals->counted_ns * view->total_ns;
    if (view->neighbour_share > 0)
        return fmin(fmin(busy_ns, view->own_ns), (1 - view->neighbour_share) * view->total_ns);
    return fmax(counted_ns, fmin(busy_ns, counted_ns + view->category_ns[KL_BUSY_COPIES]));
}

/* Idle time that the timeline has too much of is scaled down, and any that it lacks has no cause.
 */
static void reconcile(struct kl_time_view *view)
{
    double *category_ns = view->category_ns;
    double busy_ns = sum_of(category_ns, 0, KL_BUSY_CATEGORIES);
    double wanted_ns = sampled_busy_ns(view, busy_ns);
    double explained_ns = sum_of(category_ns, KL_BUSY_CATEGORIES, KL_IDLE_UNEXPLAINED);
    double room_ns = fmax(view->total_ns - wanted_ns, 0);
    view->busy_scale = busy_ns > 0 ? wanted_ns / busy_ns : 1;
    view->idle_scale = explained_ns > room_ns ? room_ns / explained_ns : 1;
    for (unsigned category = 0; category < KL_IDLE_UNEXPLAINED; category++)
        category_ns[category] *=
            category < KL_BUSY_CATEGORIES ? view->busy_scale : view->idle_scale;
    if (busy_ns <= 0)
        category_ns[KL_BUSY_COMPUTE] = wanted_ns;
    category_ns[KL_IDLE_UNEXPLAINED] =
        fmax(view->total_ns - sum_of(category_ns, 0, KL_IDLE_UNEXPLAINED), 0);
}

struct kl_time_view kl_time_view_of(const struct kl_trace *trace, const struct kl_run *run,
                                    const struct kl_device_time *gpu)
{
    const struct kl_time_totals *totals = gpu->totals;
    double exact_ns = sum_of(totals[KL_TIME_EXACT].category_ns, 0, KL_TIME_CATEGORIES);
    double estimated_ns = sum_of(totals[KL_TIME_ESTIMATED].category_ns, 0, KL_TIME_CATEGORIES);
    bool is_exact = exact_ns >= ENOUGH_EXACT_NS || exact_ns > estimated_ns;
    struct kl_time_view view = {
        .index = is_exact ? KL_TIME_EXACT : KL_TIME_ESTIMATED,
        .total_ns = is_exact ? exact_ns : estimated_ns,
        .stepping_share = kl_stepping_share(&run->phases),
        .pace = {false, KL_SECOND, "per second"},
        .busy_scale = 1,
        .idle_scale = 1,
        .busy_share = NAN,
    };
    view.totals = &totals[view.index];
    view.basis = kl_fact(&trace->names, KL_FACT_INTRUSIVE_TOOL) ? KL_BASIS_NONE : basis_of(&view);
    memcpy(view.category_ns, view.totals->category_ns, sizeof view.category_ns);
    const struct kl_histogram *steps = &view.totals->steps.lengths;
    if (steps->count && 2 * (double)steps->sum >= view.total_ns)
        view.pace = (struct kl_pace){true, (double)steps->sum / (double)steps->count, "per step"};
    if (view.basis < KL_BASIS_COUNTERS)
        return view;
    view.own_ns = kl_own_work_ns(gpu, view.index);
    view.neighbour_share =
        fmax(neighbour_share(&view), share_beyond_own_work(&view, gpu->has_turns));
    if (!is_exact && (view.totals->counted_ns >= KL_LEAST_SAMPLED_NS || view.neighbour_share > 0))
        reconcile(&view);
    view.busy_share = fmin(sum_of(view.category_ns, 0, KL_BUSY_CATEGORIES) / view.total_ns, 1);
    return view;
}

const char *kl_basis_name(enum kl_basis basis)
{
    static const char *const names[] = {NULL, "synchronizations", "counter-samples",
                                        "timed-kernels", "timeline"};
    return names[basis];
}

const char *kl_time_gain_text(const struct kl_rule_input *input, double share)
{
    struct kl_pace pace = input->time->pace;
    if (!pace.stepped)
        return kl_format(input->arena, "%s of the time", kl_percent(share).text);
    double step_ns = pace.ns / input->time->stepping_share;
    return kl_format(input->arena, "%s of an average %s step", kl_time(share * step_ns).text,
                     kl_time(step_ns).text);
}

void kl_add_gain(const struct kl_rule_input *input, struct kl_metrics *metrics, double share)
{
    const struct kl_time_view *view = input->time;
    kl_add_number(metrics, "gain_share", share);
    kl_add_number(metrics, "gain_ms_per_step",
                  view->pace.stepped ? share * view->pace.ns / view->stepping_share / KL_MS : NAN);
    kl_add_number(metrics, "gain_ms_per_second", share * KL_SECOND / KL_MS);
}

void kl_add_rate(const struct kl_rule_input *input, struct kl_metrics *metrics, const char *name,
                 double per_ns)
{
    struct kl_pace pace = input->time->pace;
    kl_add_number(metrics, kl_format(input->arena, "%s_per_step", name),
                  pace.stepped ? per_ns * pace.ns : NAN);
    kl_add_number(metrics, kl_format(input->arena, "%s_per_second", name), per_ns * KL_SECOND);
}

const char *kl_throttle_cause(const struct kl_rule_input *input)
{
    const struct kl_time_totals *totals = input->time->totals;
    const struct kl_throttling *throttled = &totals->throttled;
    if (throttled->ns < KL_LEAST_SAMPLED_NS ||
        throttled->ns < LEAST_THROTTLED_SHARE * totals->read_ns)
        return NULL;
    if (throttled->reasons & KL_THROTTLE_THERMAL)
        return "heat";
    if (throttled->reasons & KL_THROTTLE_HARDWARE)
        return "hardware slowdown";
    return throttled->mhz_ns / throttled->ns < CAPPED_CLOCK_SHARE * (double)input->gpu->top_mhz
               ? "power cap"
               : NULL;
}

static const char *source_text(const struct kl_rule_input *input)
{
    const struct kl_loop *loop = kl_main_loop(&input->run->outline);
    if (loop->source == KL_BY_RANGE)
        return kl_format(
            input->arena, " of %s",
            kl_clip(input->arena, kl_string(&input->trace->names, loop->key), NAME_COLUMNS));
    return loop->source == KL_BY_PATTERN ? " by launch pattern" : "";
}

static const char *caption_of(const struct kl_rule_input *input)
{
    const struct kl_time_view *view = input->time;
    const struct kl_histogram *steps = &view->totals->steps.lengths;
    const char *evidence = view->basis == KL_BASIS_EXACT ? "" : "; estimated";
    if (!steps->count)
        return kl_format(input->arena, "Steady state (GPU %u, %s with no steps%s)",
                         input->device_index, kl_time(view->total_ns).text, evidence);
    return kl_format(input->arena, "Steady state (GPU %u, %s step%s%s: median %s, p95 %s%s)",
                     input->device_index, kl_number((double)steps->count).text,
                     kl_plural(steps->count), source_text(input),
                     kl_time(kl_quantile(steps, 0.5)).text, kl_time(kl_quantile(steps, 0.95)).text,
                     evidence);
}

static void add_condition_rows(const struct kl_rule_input *input, struct kl_evidence_table *table)
{
    const struct kl_time_view *view = input->time;
    const struct kl_throttling *throttled = &view->totals->throttled;
    const char *cause = kl_throttle_cause(input);
    if (cause)
        kl_add_row(table, "(clocks throttled)",
                   kl_keep(input->arena, kl_percent(throttled->ns / view->totals->read_ns).text),
                   kl_format(input->arena, "by %s, to %s MHz; the highest seen is %s", cause,
                             kl_number(round(throttled->mhz_ns / throttled->ns)).text,
                             kl_number((double)input->gpu->top_mhz).text));
    if (view->neighbour_share > 0)
        kl_add_row(table, "(used by another process)",
                   kl_keep(input->arena, kl_percent(view->neighbour_share).text),
                   view->basis == KL_BASIS_EXACT ? "of the time" : "of the time, or more");
}

static const char *remark_on(const struct kl_rule_input *input, unsigned category, double share)
{
    const struct kl_time_view *view = input->time;
    if (category <= KL_BUSY_COMMUNICATION && view->basis < KL_BASIS_TIMED &&
        view->category_ns[KL_BUSY_COMMUNICATION] > 0)
        return "a guess: too few kernels were timed";
    return view->pace.stepped && share >= LEAST_SHOWN_SHARE
               ? kl_format(input->arena, "%s per step", kl_time(share * view->pace.ns).text)
               : NULL;
}

void kl_add_time_rows(const struct kl_rule_input *input, struct kl_evidence_table *table)
{
    const struct kl_time_view *view = input->time;
    table->caption = caption_of(input);
    if (isnan(view->busy_share))
        kl_add_row(table, "GPU busy", "unknown", "too few timed kernels and NVML samples");
    for (unsigned category = 0; category < KL_TIME_CATEGORIES && !isnan(view->busy_share);
         category++) {
        double share = view->category_ns[category] / view->total_ns;
        if (share < LEAST_SHOWN_SHARE && category != KL_BUSY_COMPUTE &&
            category != KL_IDLE_UNEXPLAINED)
            continue;
        kl_add_row(table, kl_category_labels[category],
                   kl_keep(input->arena, kl_percent(share).text),
                   remark_on(input, category, share));
    }
    add_condition_rows(input, table);
}

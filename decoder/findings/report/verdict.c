#include "decoder/findings/report/verdict.h"

#include <math.h>

#include "decoder/findings/wording.h"

/* A GPU less busy than this is not called healthy, even when no rule can say why. */
#define HEALTHY_BUSY_SHARE 0.75
/* Of the peaks, where the best matmuls and streaming kernels reach 70 to 80%. */
#define NEAR_ROOF_SHARE 0.45
#define NEAR_ROOF_BUSY_SHARE 0.8
/* Time outside the steps from which the verdict names it. */
#define NOTABLE_SHARE 0.10
#define LEAST_NOTABLE_NS (1.0 * KL_SECOND)
#define LONG_START_UP_NS (60 * KL_SECOND)
#define LONG_SILENCE_NS (10 * KL_SECOND)

/* Time that the rules about steps did not judge, and its share of the run. */
struct outside_steps {
    enum kl_phase_kind kind;
    double share;
    double ns;
};

/* A loop is judged whole even if it has no steps. Warm-up and idle time are no fault. */
static double unjudged_ns(const struct kl_phase_summary *phases, enum kl_phase_kind kind)
{
    const struct kl_phase_totals *totals = &phases->of[kind];
    if (kind == KL_PHASE_COMPILE || kind == KL_PHASE_AUTOTUNE)
        return (double)totals->in_loop_ns;
    if (kind == KL_PHASE_OTHER)
        return (double)(totals->ns - totals->in_loop_ns - phases->unknown_ns);
    if (kind == KL_PHASE_STARTUP)
        return totals->ns >= LONG_START_UP_NS && 2 * totals->ns >= phases->run_ns
                   ? (double)totals->ns
                   : 0;
    return kl_delays_steps(kind) ? (double)totals->ns : 0;
}

static struct outside_steps most_outside_steps(const struct kl_report *report)
{
    struct outside_steps most = {0};
    for (size_t index = 0; index < report->processes.count; index++) {
        const struct kl_phase_summary *phases = report->processes.item[index].phases;
        for (unsigned kind = 0; kind < KL_PHASE_KINDS && phases->loop_ns; kind++) {
            double ns = unjudged_ns(phases, kind);
            double share = ns / (double)phases->run_ns;
            bool is_usual = kind == KL_PHASE_EVALUATE || kind == KL_PHASE_OTHER;
            if (share > most.share && ns >= LEAST_NOTABLE_NS &&
                share >= (is_usual ? 2 : 1) * NOTABLE_SHARE && (kind || !report->ending))
                most = (struct outside_steps){kind, share, ns};
        }
    }
    return most;
}

/* NULL if the steps are most of the run. */
static const char *outside_steps_text(struct kl_report *report)
{
    static const char *const subjects[KL_PHASE_KINDS] = {
        [KL_PHASE_OTHER] = "work outside the steps, which was not checked,",
        [KL_PHASE_STARTUP] = "start-up",
        [KL_PHASE_COMPILE] = "compiling after warm-up",
        [KL_PHASE_AUTOTUNE] = "autotuning after warm-up",
        [KL_PHASE_CHECKPOINT] = "checkpoints",
        [KL_PHASE_EVALUATE] = "evaluation",
    };
    struct outside_steps most = most_outside_steps(report);
    return most.share > 0
               ? kl_format(&report->arena, "%s took %s of the run (%s)", subjects[most.kind],
                           kl_percent(most.share).text, kl_time(most.ns).text)
               : NULL;
}

/* Of the GPU that is furthest from it. */
static const char *roof_sentence(struct kl_report *report)
{
    const struct kl_compute_summary *furthest = NULL;
    for (size_t index = 0; index < report->processes.count; index++) {
        const struct kl_device_summary *device = kl_main_device(&report->processes.item[index]);
        if (!device || !device->launches)
            continue;
        if (!device->compute || !(device->compute->roof_share >= NEAR_ROOF_SHARE) ||
            device->busy_share < NEAR_ROOF_BUSY_SHARE)
            return "";
        if (!furthest || device->compute->roof_share < furthest->roof_share)
            furthest = device->compute;
    }
    return furthest ? kl_format(&report->arena,
                                " The job is near the roof: its kernels reach %s of the GPU's peak "
                                "FLOP/s or bandwidth.",
                                kl_percent(furthest->roof_share).text)
                    : "";
}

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
            if (time && time->basis >= KL_BASIS_TIMED)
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
    bool has_silenced = report->silenced.count && report->silenced.item->severity >= KL_WARNING;
    const char *all_clear =
        report->ending ? kl_format(&report->arena, "Until then, no %sproblem showed",
                                   has_silenced ? "other " : "")
                       : (has_silenced ? "Nothing else worth fixing" : "Nothing worth fixing");
    const char *outside = outside_steps_text(report);
    if (outside) {
        report->is_underused = true;
        return kl_format(&report->arena, "No %sproblem showed in the steps, but %s.",
                         has_silenced ? "other "
                                      : (least_busy < HEALTHY_BUSY_SHARE ? "one large " : ""),
                         outside);
    }
    const char *opening = is_partial
                              ? kl_format(&report->arena, "%s in what could be checked", all_clear)
                              : all_clear;
    report->is_underused =
        underuse || least_busy < HEALTHY_BUSY_SHARE || 1 - most_waiting < HEALTHY_BUSY_SHARE;
    if (underuse)
        return kl_format(&report->arena, "%s in the job, but look at the GPU: %s.", all_clear,
                         underuse);
    if (!report->is_underused)
        return kl_format(&report->arena, "%s.%s", opening,
                         has_silenced ? "" : roof_sentence(report));
    if (most_waiting > 1 - least_busy)
        return kl_format(
            &report->arena,
            "%s, though the GPU spent %s of the time in NCCL with no compute overlapping.", opening,
            kl_percent(most_waiting).text);
    return kl_format(&report->arena, "%s, though the GPU was idle %s of the time%s.", opening,
                     kl_percent(1 - least_busy).text,
                     is_slowed ? "; the profiling overhead causes some of that" : "");
}

static bool is_long_silent(const struct kl_summary *process)
{
    const struct kl_end_summary *end = &process->end;
    return end->is_seen_whole && !process->coverage.is_cut_short && !end->unfinished_count &&
           (double)end->quiet_ns >= fmax(LONG_SILENCE_NS, 2 * (double)end->longest_pause_ns);
}

/* It may hang on its CPU, or wait for requests. So this says where it is, and does not judge. */
static const char *silence_sentence(struct kl_report *report)
{
    struct kl_arena *arena = &report->arena;
    const struct kl_end_summary *latest = NULL;
    for (size_t index = 0; index < report->findings.count; index++) {
        if (strcmp(report->findings.item[index].rule, "hang") == 0)
            return "";
    }
    for (size_t index = 0; index < report->processes.count; index++) {
        const struct kl_summary *process = &report->processes.item[index];
        if (process->end.ending != KL_STILL_RUNNING)
            continue;
        if (!is_long_silent(process))
            return "";
        if (!latest || process->end.quiet_ns < latest->quiet_ns)
            latest = &process->end;
    }
    if (!latest)
        return "";
    const struct kl_site *site =
        latest->stalled_site.key ? &latest->stalled_site : &latest->last_site;
    return kl_format(
        arena, "Still running, but with no CUDA call for %s%s%s%s. ",
        kl_time((double)latest->quiet_ns).text, kl_after_step(arena, latest->last_step),
        !site->key ? "" : (latest->stalled_site.key ? "; it is at " : "; its last was at "),
        site->key ? kl_site_text(arena, site) : "");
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
    else
        report->verdict =
            kl_format(&report->arena, "%s%s", silence_sentence(report), report->verdict);
}

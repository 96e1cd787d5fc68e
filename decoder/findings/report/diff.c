#include "decoder/findings/report/diff.h"

#include <math.h>

#include "decoder/findings/kernels/roofline.h"
#include "decoder/findings/ranks/ranks.h"
#include "decoder/findings/report/diff_speed.h"
#include "decoder/findings/wording.h"

#define COUNT_NOISE 0.01 /* the steady time has parts of steps at its ends */
#define ESTIMATE_NOISE 0.10
#define GPU_BOUND_SHARE 0.75
#define LEAST_KERNEL_SHARE 0.01

const char *const kl_measure_names[KL_MEASURES] = {"step-time",      "p95-step-time", "peak-memory",
                                                   "peak-tensors",   "launches",      "gpu-busy",
                                                   "mean-step-time", "throughput"};

/* The process that sets the pace, and the largest peaks of any. */
struct side {
    const struct kl_summary *process;
    const struct kl_device_summary *device; /* these two may be NULL */
    const struct kl_time_summary *time;
    double figure[KL_MEASURES];
};

/* The run's peak may lie in what the ring has overwritten. */
static bool has_lost_its_peak(const struct kl_summary *process)
{
    const struct kl_whole_run_summary *whole = process->whole_run;
    return whole->is_known && process->coverage.wrapped && process->device_count &&
           isnan(fmax(whole->peak_requested_bytes, whole->peak_reserved_bytes));
}

/* A job that compiles in every step has only a mean. */
static double pace_ns(const struct kl_summary *process)
{
    return isnan(process->steps.median_ns) ? process->steps.mean_ns : process->steps.median_ns;
}

static bool sets_pace(const struct kl_summary *process, const struct kl_summary *other)
{
    if (!isnan(pace_ns(other)))
        return pace_ns(process) > pace_ns(other);
    return !isnan(pace_ns(process)) || process->run.counts.events > other->run.counts.events;
}

static struct side side_of(const struct kl_report *report)
{
    struct side side = {report->processes.item, .figure = {NAN, NAN, NAN, NAN, NAN, NAN}};
    for (const struct kl_summary *process = side.process;
         process < report->processes.item + report->processes.count; process++) {
        if (sets_pace(process, side.process))
            side.process = process;
        side.figure[KL_PEAK_MEMORY] =
            fmax(side.figure[KL_PEAK_MEMORY], process->whole_run->peak_reserved_bytes);
        side.figure[KL_PEAK_TENSORS] =
            fmax(side.figure[KL_PEAK_TENSORS], process->whole_run->peak_requested_bytes);
        for (size_t index = 0; index < process->device_count; index++) {
            const struct kl_device_summary *device = &process->device[index];
            side.figure[KL_PEAK_MEMORY] =
                fmax(side.figure[KL_PEAK_MEMORY], device->memory.peak_reserved_bytes);
            side.figure[KL_PEAK_TENSORS] =
                fmax(side.figure[KL_PEAK_TENSORS], device->memory.peak_requested_bytes);
        }
    }
    for (size_t index = 0; index < report->processes.count; index++) {
        if (has_lost_its_peak(&report->processes.item[index]))
            side.figure[KL_PEAK_MEMORY] = side.figure[KL_PEAK_TENSORS] = NAN;
    }
    side.device = kl_main_device(side.process);
    side.time = side.device ? side.device->time : NULL;
    side.figure[KL_BUSY_SHARE] = side.device ? side.device->busy_share : NAN;
    if (side.time && side.time->pace.stepped && !side.process->coverage.lost[KL_LOSS_CALLS])
        side.figure[KL_STEP_LAUNCHES] = round(10 * side.time->step_launches) / 10;
    return side;
}

static void compare_measures(struct kl_comparison *comparison, const struct side sides[2])
{
    const double noise[KL_MEASURES] = {
        [KL_STEP_LAUNCHES] = COUNT_NOISE,
        [KL_BUSY_SHARE] = ESTIMATE_NOISE / 2 / sides[0].figure[KL_BUSY_SHARE],
    };
    for (unsigned measure = KL_PEAK_MEMORY; measure <= KL_BUSY_SHARE; measure++)
        comparison->measure[measure] =
            kl_change_of(kl_measure_names[measure], sides[0].figure[measure],
                         sides[1].figure[measure], noise[measure]);
    kl_compare_speed(comparison, sides[0].process, sides[1].process);
}

static const struct kl_memory_summary *fullest_memory(const struct kl_report *report)
{
    const struct kl_memory_summary *fullest = NULL;
    for (size_t index = 0; index < report->processes.count; index++)
        fullest = kl_fullest_memory(&report->processes.item[index], fullest);
    return fullest;
}

static void compare_roles(struct kl_comparison *comparison)
{
    const struct kl_memory_summary *before = fullest_memory(comparison->before);
    const struct kl_memory_summary *after = fullest_memory(comparison->after);
    for (unsigned role = 0; role < KL_MEMORY_ROLES; role++)
        comparison->role[role] =
            kl_change_of(kl_role_keys[role], before ? before->peak_role_bytes[role] : NAN,
                         after ? after->peak_role_bytes[role] : NAN, 0);
}

static void compare_computing(struct kl_comparison *comparison, const struct side sides[2])
{
    static const struct kl_compute_summary unknown = {.flops_per_second = NAN, .mfu = NAN};
    const struct kl_compute_summary *compute[2];
    double step_ns[2];
    for (unsigned side = 0; side < 2; side++) {
        bool is_known = sides[side].time && sides[side].device->compute;
        compute[side] = is_known ? sides[side].device->compute : &unknown;
        step_ns[side] =
            is_known && sides[side].time->pace.stepped ? sides[side].time->pace.ns : NAN;
    }
    for (unsigned part = 0; part < KL_COMPUTE_PARTS; part++)
        comparison->computing[part] =
            kl_change_of(kl_compute_part_names[part], round(compute[0]->share[part] * step_ns[0]),
                         round(compute[1]->share[part] * step_ns[1]), ESTIMATE_NOISE);
    double noise = comparison->measure[KL_STEP_TIME].noise;
    comparison->flops_per_second = kl_change_of("flops-per-second", compute[0]->flops_per_second,
                                                compute[1]->flops_per_second, noise);
    comparison->mfu = kl_change_of("mfu", compute[0]->mfu, compute[1]->mfu, noise);
}

/* 0 if it did not run; NAN if it may lie below the end of the list. */
static double step_ns_of(const struct kl_time_summary *time, const char *name)
{
    double ns = 0;
    for (size_t index = 0; index < time->kernels.count; index++) {
        const struct kl_top_row *kernel = &time->kernels.item[index];
        ns += kernel->name && strcmp(kernel->name, name) == 0 ? kernel->ns : 0;
    }
    return ns > 0 || time->kernels.count < KL_MAX_TOP ? ns / time->total_ns * time->pace.ns : NAN;
}

static int most_changed_first(const void *left, const void *right)
{
    const struct kl_change *one = left;
    const struct kl_change *other = right;
    return KL_DESCENDING(fabs(one->after - one->before), fabs(other->after - other->before));
}

static bool lists_kernels(const struct kl_time_summary *time)
{
    return time && time->pace.stepped && !time->lists_are_warm_up && !isnan(time->work_ns);
}

static void compare_kernels(struct kl_comparison *comparison, const struct side sides[2])
{
    if (!lists_kernels(sides[0].time) || !lists_kernels(sides[1].time))
        return;
    bool are_exact =
        sides[0].time->basis == KL_BASIS_EXACT && sides[1].time->basis == KL_BASIS_EXACT;
    for (unsigned place = 0; place < KL_MAX_CHANGED_KERNELS; place++) {
        const struct kl_top *top = &sides[place / KL_MAX_TOP].time->kernels;
        const char *name =
            place % KL_MAX_TOP < top->count ? top->item[place % KL_MAX_TOP].name : NULL;
        for (size_t index = 0; name && index < comparison->kernel_count; index++)
            name = strcmp(comparison->kernel[index].name, name) == 0 ? NULL : name;
        if (!name)
            continue;
        struct kl_change change =
            kl_change_of(name, step_ns_of(sides[0].time, name), step_ns_of(sides[1].time, name),
                         are_exact ? KL_RUN_TO_RUN_SHARE : ESTIMATE_NOISE);
        if (kl_is_above_noise(&change) &&
            fabs(change.after - change.before) >= LEAST_KERNEL_SHARE * sides[0].time->pace.ns)
            comparison->kernel[comparison->kernel_count++] = change;
    }
    kl_sort(comparison->kernel, comparison->kernel_count, sizeof *comparison->kernel,
            most_changed_first);
}

static bool same_text(const char *one, const char *other)
{
    return strcmp(one ? one : "", other ? other : "") == 0;
}

/* A fix moves the lines below it, and may be made in a copy of the file. */
static bool are_the_same(const struct kl_finding *one, const struct kl_finding *other)
{
    const struct kl_metric *ours = kl_metric_of(&one->metrics, "cause");
    const struct kl_metric *theirs = kl_metric_of(&other->metrics, "cause");
    return same_text(one->rule, other->rule) &&
           same_text(ours ? ours->text : NULL, theirs ? theirs->text : NULL) &&
           same_text(one->site.place.function, other->site.place.function);
}

static int newest_first(const void *left, const void *right)
{
    const struct kl_finding_change *one = left;
    const struct kl_finding_change *other = right;
    int order = KL_DESCENDING(!one->before - !one->after, !other->before - !other->after);
    return order ? order
                 : KL_DESCENDING(other->after ? other->after : other->before,
                                 one->after ? one->after : one->before);
}

static void compare_findings(struct kl_comparison *comparison)
{
    const kl_findings *before = &comparison->before->findings;
    const kl_findings *after = &comparison->after->findings;
    struct kl_finding_change *changes = comparison->finding =
        kl_arena_new(&comparison->after->arena, (before->count + after->count) * sizeof *changes);
    for (; comparison->finding_count < after->count; comparison->finding_count++)
        changes[comparison->finding_count].after = &after->item[comparison->finding_count];
    for (size_t index = 0; index < before->count; index++) {
        size_t match = 0;
        while (match < after->count &&
               (changes[match].before || !are_the_same(&before->item[index], changes[match].after)))
            match++;
        changes[match < after->count ? match : comparison->finding_count++].before =
            &before->item[index];
    }
    kl_sort(changes, comparison->finding_count, sizeof *changes, newest_first);
}

static const char *kernel_clause(struct kl_arena *arena, const struct side *side)
{
    const struct kl_kernel_list *kernels = side->device->kernels;
    const struct kl_top_row *top = side->time->kernels.count ? side->time->kernels.item : NULL;
    const char *limiter = NULL;
    if (!top || !top->name)
        return "";
    for (size_t index = kernels->count; index--;) {
        if (same_text(kernels->stats[index].name, top->name))
            limiter = kl_limiter_label(kernels->stats[index].limiter);
    }
    return kl_format(arena, ", where the top kernel is %s%s%s", kl_clip(arena, top->name, 48),
                     limiter ? ", which is limited by " : "", limiter ? limiter : "");
}

static struct kl_limit limit_of(struct kl_arena *arena, const struct side *side)
{
    static const char *const subjects[KL_TIME_CATEGORIES] = {"GPU compute",
                                                             "communication",
                                                             "copies",
                                                             "kernel launches on the CPU",
                                                             "CPU-GPU syncs",
                                                             "driver allocations",
                                                             "other CPU work",
                                                             "waiting for other ranks",
                                                             "unexplained idle time"};
    const struct kl_time_summary *time = side->time;
    if (!time || isnan(side->device->busy_share))
        return (struct kl_limit){KL_TIME_CATEGORIES, NULL};
    enum kl_time_category top =
        side->device->busy_share >= GPU_BOUND_SHARE ? 0 : KL_BUSY_COMMUNICATION;
    for (unsigned category = top; category < KL_TIME_CATEGORIES; category++)
        top = time->category_ns[category] > time->category_ns[top] ? category : top;
    return (struct kl_limit){top,
                             kl_format(arena, "%s (%s of the time)%s", subjects[top],
                                       kl_percent(time->category_ns[top] / time->total_ns).text,
                                       top == KL_BUSY_COMPUTE ? kernel_clause(arena, side) : "")};
}

static void add_caveat(struct kl_comparison *comparison, bool holds, const char *text)
{
    if (holds && comparison->caveat_count < KL_COUNT(comparison->caveat))
        comparison->caveat[comparison->caveat_count++] = text;
}

static void find_caveats(struct kl_comparison *comparison, const struct side sides[2])
{
    const struct kl_summary *before = sides[0].process;
    const struct kl_summary *after = sides[1].process;
    add_caveat(comparison,
               sides[0].device && sides[1].device &&
                   !same_text(sides[0].device->name, sides[1].device->name),
               "The runs were on different kinds of GPU.");
    add_caveat(comparison,
               (before->source.capabilities ^ after->source.capabilities) & KL_EXACT_GPU_TIMES ||
                   !before->run.counts.activities != !after->run.counts.activities,
               "Only one of the runs had CUPTI on, which slows the CPU.");
    add_caveat(comparison,
               before->steps.source && after->steps.source &&
                   !same_text(before->steps.source, after->steps.source),
               "The runs' steps were found in different ways, and may not be the same unit.");
    if (before->steps.range && after->steps.range)
        add_caveat(comparison, !same_text(before->steps.range, after->steps.range),
                   kl_format(&comparison->after->arena,
                             "The runs' steps are different ranges: %s before, and %s after.",
                             before->steps.range, after->steps.range));
    add_caveat(comparison,
               comparison->before->processes.count != comparison->after->processes.count,
               "The runs have different numbers of processes.");
    add_caveat(comparison, comparison->before->ending,
               "The earlier run was killed or failed; `kernalin report` says how.");
    add_caveat(comparison, comparison->after->ending,
               "The later run was killed or failed; `kernalin report` says how.");
}

void kl_compare(struct kl_comparison *comparison, struct kl_report *before, struct kl_report *after)
{
    struct kl_arena *arena = &after->arena;
    const struct side sides[2] = {side_of(before), side_of(after)};
    *comparison = (struct kl_comparison){
        before, after, .limit = {limit_of(arena, &sides[0]), limit_of(arena, &sides[1])}};
    compare_measures(comparison, sides);
    compare_roles(comparison);
    compare_computing(comparison, sides);
    compare_kernels(comparison, sides);
    compare_findings(comparison);
    find_caveats(comparison, sides);
    const char *range = sides[1].process->steps.range;
    const struct kl_change *memory = &comparison->measure[KL_PEAK_MEMORY];
    comparison->verdict = kl_format(
        arena, "%s%s.",
        kl_speed_clause(comparison, same_text(range, sides[0].process->steps.range) ? range : NULL),
        fabs(memory->share) >= LEAST_KERNEL_SHARE
            ? kl_format(arena, "; peak memory %s from %s to %s",
                        memory->share < 0 ? "fell" : "rose", kl_bytes_clamped(memory->before).text,
                        kl_bytes_clamped(memory->after).text)
            : "");
}

const char *kl_why_gone(const struct kl_comparison *comparison, const struct kl_finding *finding)
{
    for (size_t index = 0; index < comparison->after->silenced.count; index++) {
        if (are_the_same(finding, &comparison->after->silenced.item[index]))
            return "it is now silenced";
    }
    for (size_t rule = 0; rule < KL_RULE_COUNT; rule++) {
        const struct kl_check *check = &comparison->after->check[rule];
        if (same_text(kl_rules[rule].name, finding->rule) && check->status != KL_CLEAN &&
            check->status != KL_FOUND)
            return check->reason;
    }
    return NULL;
}

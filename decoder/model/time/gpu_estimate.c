/* Estimates the GPU's timeline from the calls: one queue, in which work starts when it has been
 * submitted and the work before it has ended. NVML samples set the level of the lengths
 * (durations.h) for a stretch of steady time, and each synchronization corrects the level for the
 * calls just before. */
#include <math.h>

#include "decoder/base/units.h"
#include "decoder/model/time/flush.h"

#define LATENCY_NS (2 * KL_US)
#define RETURN_NS (4 * KL_US) /* from the end of the work to the return of its sync */
/* A synchronization that took longer than both of these found the GPU busy. */
#define BLOCKED_NS (30 * KL_US)
#define BLOCKED_SHARE 0.05
/* Lengths are good to a few microseconds, and the last kernel must not set the level of all. */
#define DEADLINE_SLACK_NS (10 * KL_US)
/* NVML's activity lags too, though less than its utilization: by up to 190 ms on an H200. */
#define ACTIVITY_LAG_NS (250 * KL_MS)
#define AGREEING_SHARE 0.05
#define SMALL_UNTIMED_NS 2e9
#define SATURATED_SHARE 0.95
/* In less time than this, much of the work that was submitted may have only filled the queue. */
#define QUEUE_FILLING_NS (1.0 * KL_SECOND)

enum {
    QUEUE_DEPTH = 2048 /* the driver blocks the CPU well before it is this far ahead */
};

/* The summed lengths of some calls, at each level from 0. */
struct load {
    double ns[KL_LEVELS + 1];
    double calls;
    double timed;
};

/* Consecutive periods of one time class. */
struct stretch {
    size_t next_period;
    size_t next_reading;
    int64_t end_ns;
    double level; /* 0 if no NVML sample gives one */
};

/* The calls up to a synchronization. */
struct segment {
    size_t end;
    int64_t deadline_ns;
    double level;   /* below 0 to use the stretch's level */
    double ceiling; /* the most that the stretch's level may be */
};

static inline bool needs_estimate(const struct kl_call *call)
{
    return call->role <= KL_ROLE_MEMSET && !(call->flags & KL_CALL_TRACED);
}

static inline const struct kl_call_group *estimated(struct kl_timeline *timeline,
                                                    const struct kl_call *call)
{
    struct kl_call_group *group = kl_call_group_at(&timeline->time.groups, call->group);
    if (group->batch != timeline->batch) {
        group->batch = timeline->batch;
        kl_durations_estimate(&timeline->durations, timeline->multiprocessors, false, group);
    }
    return group;
}

static inline bool may_overlap(const struct kl_call *call, const struct kl_call_group *group)
{
    return call->flags & KL_CALL_OVERLAPS || group->name.traits & KL_COMMUNICATES;
}

static inline void add_load(struct load *load, const struct kl_call *call,
                            const struct kl_call_group *group)
{
    if (!may_overlap(call, group)) {
        load->ns[KL_LEVEL_LEAST] += group->length_ns[KL_LEVEL_LEAST - 1];
        load->ns[KL_LEVEL_OVERLAPPED] += group->length_ns[KL_LEVEL_OVERLAPPED - 1];
    }
    load->ns[KL_LEVEL_MEAN] += group->length_ns[KL_LEVEL_MEAN - 1];
    load->ns[KL_LEVEL_MOST] += group->length_ns[KL_LEVEL_MOST - 1];
    load->ns[KL_LEVEL_UNBOUNDED] += group->length_ns[KL_LEVEL_UNBOUNDED - 1];
    load->calls += 1;
    load->timed += group->is_timed;
}

static inline double at_level(const double *ns, double level)
{
    unsigned below = level < KL_LEVELS ? (unsigned)level : KL_LEVELS - 1;
    return ns[below] + (level - below) * (ns[below + 1] - ns[below]);
}

/* The highest level at which the calls take no longer than `ns`. */
static double level_for(const struct load *load, double ns)
{
    ns -= load->calls * KL_SPACING_NS;
    for (unsigned level = 0; level < KL_LEVELS; level++) {
        if (load->ns[level + 1] > ns)
            return ns <= load->ns[level]
                       ? level
                       : level + (ns - load->ns[level]) / (load->ns[level + 1] - load->ns[level]);
    }
    return KL_LEVELS;
}

/* A rare call that was never timed must not be given the time that a neighbouring call took. */
static double top_level(const struct load *load)
{
    return load->calls - load->timed < load->timed / 1000 ? KL_LEVEL_MOST : KL_LEVEL_UNBOUNDED;
}

static void add_reading(struct kl_time_totals *totals, const struct kl_nvml_window *reading,
                        const struct load *load)
{
    double ns = (double)(reading->end_ns - reading->start_ns);
    totals->read_ns += ns;
    totals->alone_ns += reading->is_alone ? ns : 0;
    if (reading->mhz != KL_UNKNOWN && reading->throttle_reasons != KL_UNKNOWN &&
        reading->throttle_reasons & KL_THROTTLED) {
        totals->throttled.ns += ns;
        totals->throttled.mhz_ns += ns * (double)reading->mhz;
        totals->throttled.reasons |= reading->throttle_reasons & KL_THROTTLED;
    }
    const double *activity = reading->activity;
    bool has_all = !isnan(activity[KL_ANY_ACTIVITY] + activity[KL_SM_ACTIVITY] +
                          activity[KL_TENSOR_ACTIVITY] + activity[KL_DRAM_ACTIVITY]);
    for (unsigned kind = 0; has_all && kind < KL_ACTIVITIES; kind++)
        totals->active_ns[kind] += activity[kind] * ns;
    if (isnan(reading->busy_ns))
        return;
    double busy_ns = fmax(reading->busy_ns - reading->calls * KL_SPACING_NS, reading->busy_ns / 4);
    totals->counted_ns += ns;
    totals->counted_busy_ns += busy_ns;
    if (load->calls == reading->calls && top_level(load) == KL_LEVEL_MOST) {
        totals->compared_ns += ns;
        totals->surplus_ns += busy_ns - load->ns[KL_LEVEL_MOST];
    }
}

static void merge_loads(struct load *into, const struct load *from)
{
    for (unsigned level = 0; level <= KL_LEVELS; level++)
        into->ns[level] += from->ns[level];
    into->calls += from->calls;
    into->timed += from->timed;
}

static double share_of(const struct kl_nvml_window *reading)
{
    return reading->busy_ns / (double)(reading->end_ns - reading->start_ns);
}

/* An early reading of activity is good if the next one agrees with it. */
static bool shows_earlier_time(const struct kl_timeline *timeline,
                               const struct kl_nvml_window *reading)
{
    int64_t since_ns = timeline->estimator.stretch_start_ns;
    if (reading->start_ns - reading->lag_ns < since_ns)
        return true;
    if (reading->start_ns - ACTIVITY_LAG_NS >= since_ns)
        return false;
    return reading + 1 == timeline->readings.item + timeline->readings.count ||
           fabs(share_of(reading + 1) - share_of(reading)) > AGREEING_SHARE;
}

/* NVML may or may not count what a copy engine does, so a sample gives a range of levels. */
static double read_stretch(struct kl_timeline *timeline, struct stretch *stretch, size_t index,
                           int64_t until_ns)
{
    const struct kl_estimator *state = &timeline->estimator;
    struct load all = {0};
    struct load kernels = {0};
    double busy_ns = 0;
    double read_ns = 0;
    for (; stretch->next_reading < timeline->readings.count; stretch->next_reading++) {
        const struct kl_nvml_window *reading = &timeline->readings.item[stretch->next_reading];
        struct load load[2] = {0};
        if (reading->end_ns > stretch->end_ns)
            break;
        if (shows_earlier_time(timeline, reading))
            continue;
        for (;
             index < timeline->calls.count && timeline->calls.item[index].end_ns <= reading->end_ns;
             index++) {
            const struct kl_call *call = &timeline->calls.item[index];
            const struct kl_call_group *group =
                needs_estimate(call) ? estimated(timeline, call) : NULL;
            if (group && call->end_ns > reading->start_ns)
                add_load(&load[(group->name.traits & (KL_TO_DEVICE | KL_TO_HOST)) != 0], call,
                         group);
        }
        merge_loads(&load[1], &load[0]);
        if (reading->end_ns <= until_ns)
            add_reading(&timeline->time.totals[state->stretch_class], reading, &load[1]);
        if (isnan(reading->busy_ns) || fabs(load[1].calls - reading->calls) > 2)
            continue;
        merge_loads(&all, &load[1]);
        merge_loads(&kernels, &load[0]);
        busy_ns += reading->busy_ns;
        read_ns += (double)(reading->end_ns - reading->start_ns);
    }
    if (all.calls <= 0)
        return 0;
    double level =
        fmax(fmin(KL_LEVEL_MEAN, level_for(&kernels, busy_ns)), level_for(&all, busy_ns));
    bool may_be_filling = busy_ns >= SATURATED_SHARE * read_ns && read_ns < QUEUE_FILLING_NS;
    return fmax(fmin(level, top_level(&all)), may_be_filling ? KL_LEVEL_MEAN : 0.5);
}

static void enter_stretch(struct kl_timeline *timeline, struct stretch *stretch, size_t index,
                          int64_t until_ns)
{
    struct kl_estimator *state = &timeline->estimator;
    const struct kl_period *period = timeline->periods.item;
    if (stretch->next_period || period->time_class != state->stretch_class)
        state->stretch_start_ns = stretch->next_period ? stretch->end_ns : timeline->sweep.now_ns;
    state->stretch_class = period[stretch->next_period].time_class;
    while (stretch->next_period < timeline->periods.count &&
           period[stretch->next_period].time_class == state->stretch_class)
        stretch->end_ns = period[stretch->next_period++].end.ns;
    double level = read_stretch(timeline, stretch, index, until_ns);
    if (level > 0 && state->stretch_class != KL_TIME_WARM_UP)
        state->level = level;
    stretch->level = level > 0 ? level : state->level;
}

static bool found_gpu_busy(const struct kl_call *first, const struct kl_call *drain)
{
    int64_t waited_ns = drain->end_ns - drain->begin_ns;
    return drain->flags & KL_CALL_BLOCKS && waited_ns > BLOCKED_NS &&
           (double)waited_ns > BLOCKED_SHARE * (double)(drain->end_ns - first->begin_ns);
}

static inline void lower_to_fit(double *level, const struct load *load, int64_t room_ns)
{
    if (at_level(load->ns, *level) + load->calls * KL_SPACING_NS > (double)room_ns)
        *level = level_for(load, (double)room_ns);
}

static inline int64_t earliest_start_ns(const struct kl_timeline *timeline,
                                        const struct kl_call *call)
{
    int64_t ns = kl_submitted_ns(call) + LATENCY_NS;
    return ns > timeline->estimator.free_ns ? ns : timeline->estimator.free_ns;
}

/* All work from any call on has to fit between its submission and the synchronization's end, and
 * fills that time if the CPU had to wait. With no timing and no NVML sample, a large grid is taken
 * to have run for as long as it can have. */
static double fit_level(struct kl_timeline *timeline, size_t first, size_t drain, double usual)
{
    const struct kl_call *call = timeline->calls.item;
    struct load load = {0};
    double filling = KL_LEVELS;
    double highest = KL_LEVELS;
    for (size_t index = drain + 1; index-- > first;) {
        if (!needs_estimate(&call[index]))
            continue;
        add_load(&load, &call[index], estimated(timeline, &call[index]));
        int64_t from_ns = earliest_start_ns(timeline, &call[index]);
        lower_to_fit(&filling, &load, call[drain].end_ns - RETURN_NS - from_ns);
        lower_to_fit(&highest, &load, call[drain].end_ns + DEADLINE_SLACK_NS - from_ns);
    }
    bool lacks_evidence = usual <= 0 && load.ns[KL_LEVELS] > SMALL_UNTIMED_NS * load.calls;
    usual = usual > 0 ? usual : KL_LEVEL_MEAN;
    usual = fmin(usual, fmax(highest, KL_LEVEL_LEAST));
    if (lacks_evidence)
        return fmax(highest, usual);
    return found_gpu_busy(&call[first], &call[drain]) ? fmax(fmin(filling, top_level(&load)), usual)
                                                      : usual;
}

/* NVML samples overstate the lengths where the queue is shorter after them than it was before. */
static double ceiling_for(struct kl_timeline *timeline, size_t first, size_t drain)
{
    const struct kl_call *call = timeline->calls.item;
    struct load load = {0};
    double highest = KL_LEVELS;
    for (size_t index = drain + 1; index-- > first;) {
        if (!needs_estimate(&call[index]))
            continue;
        add_load(&load, &call[index], estimated(timeline, &call[index]));
        if (index + QUEUE_DEPTH < drain)
            lower_to_fit(&highest, &load,
                         call[drain].end_ns - earliest_start_ns(timeline, &call[index]));
    }
    return fmax(highest, KL_LEVEL_LEAST);
}

/* For work that was submitted long before, a synchronization shows only that the work is done. */
static struct segment next_segment(struct kl_timeline *timeline, size_t first, size_t *drain,
                                   double usual)
{
    const struct kl_call *call = timeline->calls.item;
    size_t count = timeline->calls.count;
    for (*drain = *drain > first ? *drain : first;
         *drain < count && !(call[*drain].flags & KL_CALL_DRAINS);)
        ++*drain;
    if (*drain == count)
        return (struct segment){count, INT64_MAX, -1, KL_LEVELS};
    if (*drain - first > QUEUE_DEPTH)
        return (struct segment){*drain - QUEUE_DEPTH, call[*drain].end_ns, -1,
                                ceiling_for(timeline, first, *drain)};
    return (struct segment){*drain + 1, call[*drain].end_ns,
                            fit_level(timeline, first, *drain, usual), KL_LEVELS};
}

static inline double length_at(const struct kl_call *call, const struct kl_call_group *group,
                               double level)
{
    unsigned below = level < KL_LEVELS ? (unsigned)level : KL_LEVELS - 1;
    unsigned first = may_overlap(call, group) ? KL_LEVEL_MEAN : 1;
    double low = below >= first ? group->length_ns[below - 1] : 0;
    double high = below + 1 >= first ? group->length_ns[below] : 0;
    return low + (level - below) * (high - low);
}

static inline void add_interval(struct kl_timeline *timeline, size_t index, double level,
                                int64_t deadline_ns)
{
    const struct kl_call *call = &timeline->calls.item[index];
    const struct kl_call_group *group = estimated(timeline, call);
    int64_t *free_ns = &timeline->estimator.free_ns;
    size_t last = timeline->calls.count - 1;
    if (level <= 0)
        level = group->is_timed ? KL_LEVEL_MEAN : KL_LEVEL_UNBOUNDED;
    if (index + QUEUE_DEPTH <= last || (level > KL_LEVEL_MOST && !group->is_timed)) {
        int64_t held_ns =
            timeline->calls.item[index + QUEUE_DEPTH < last ? index + QUEUE_DEPTH : last].end_ns;
        deadline_ns = held_ns < deadline_ns ? held_ns : deadline_ns;
    }
    int64_t start_ns = earliest_start_ns(timeline, call) + KL_SPACING_NS;
    if (start_ns >= deadline_ns)
        return;
    double end_ns = (double)start_ns + length_at(call, group, level);
    *free_ns = end_ns < (double)deadline_ns && end_ns < 0x1p60
                   ? (int64_t)end_ns
                   : (deadline_ns < INT64_MAX ? deadline_ns : start_ns);
    *KL_PUSH(&timeline->intervals) = (struct kl_gpu_interval){
        start_ns, *free_ns, kl_submitted_ns(call), call->group, kl_category_of(&group->name),
        false};
    timeline->time.has_estimates = true;
}

void kl_estimate_intervals(struct kl_timeline *timeline, size_t count, int64_t until_ns)
{
    struct stretch stretch = {.end_ns = INT64_MIN};
    struct segment segment = {0};
    size_t drain = 0;
    for (size_t index = 0; index < count; index++) {
        const struct kl_call *call = &timeline->calls.item[index];
        while (call->end_ns > stretch.end_ns)
            enter_stretch(timeline, &stretch, index, until_ns);
        if (index >= segment.end)
            segment = next_segment(timeline, index, &drain, stretch.level);
        if (needs_estimate(call))
            add_interval(timeline, index,
                         segment.level < 0 ? fmin(stretch.level, segment.ceiling) : segment.level,
                         segment.deadline_ns);
    }
}

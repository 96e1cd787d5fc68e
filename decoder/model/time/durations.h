/* How long each call group's GPU work takes, learnt from timed samples.
 *
 * An estimate is five lengths, for levels 1 to 5. The timeline is estimated at whichever level
 * agrees with the synchronizations and the NVML samples. Lengths are interpolated between
 * levels:
 *
 *   1  the least that is plausible      2  the mean, but nothing for work that may overlap
 *   3  the mean      4  the most that is plausible      5  no bound for what was never timed */
#ifndef KL_MODEL_TIME_DURATIONS_H
#define KL_MODEL_TIME_DURATIONS_H

#include "decoder/model/time/call_groups.h"
#include "decoder/read/trace.h"

enum kl_level {
    KL_LEVEL_LEAST = 1,
    KL_LEVEL_OVERLAPPED,
    KL_LEVEL_MEAN,
    KL_LEVEL_MOST,
    KL_LEVEL_UNBOUNDED,
};

struct kl_mean {
    uint64_t key;
    double count;
    double ns;
    double size;
    /* Of one launch configuration: the samples that are about as short as the shortest. */
    double least_ns;
    double quick_count;
    double quick_ns;
    bool is_of_configuration;
};

#define KL_DURATIONS KL_TABLE_OF(struct kl_mean)

void kl_durations_learn(struct kl_table *durations, const struct kl_call_key *name, double ns);

/* Takes the fields of a KL_TIMING record, and corrects for the overhead of the CUDA events. */
void kl_durations_take_timing(struct kl_table *durations, const struct kl_call_key *name,
                              const struct kl_event *timing);

/* Whether this very call was timed, and not only others like it. */
bool kl_durations_have_own(const struct kl_table *durations, const struct kl_call_key *name);

/* Whether another process seems to take turns on the GPU in the middle of the job's kernels. */
bool kl_durations_show_turns(const struct kl_table *durations);

/* Fills in the group's lengths, and whether they are more than a guess. The lengths are by the
 * clock, and so include such turns; `own_ns` leaves them out if there are any. */
void kl_durations_estimate(const struct kl_table *durations, unsigned multiprocessors,
                           bool has_turns, struct kl_call_group *group);

/* The GPU's time on all of the group's work in one time class: as CUPTI measured it, or else as
 * timed. */
static inline double kl_gpu_ns(const struct kl_call_group *group, enum kl_time_class time_class)
{
    const struct kl_call_sums *sums = &group->sums[time_class];
    if (sums->runs > 0 || time_class == KL_TIME_EXACT)
        return sums->measured_ns;
    return group->is_timed ? sums->calls * group->own_ns : 0;
}

#endif

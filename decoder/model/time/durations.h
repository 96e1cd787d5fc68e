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
};

#define KL_DURATIONS KL_TABLE_OF(struct kl_mean)

void kl_durations_learn(struct kl_table *durations, const struct kl_call_key *name, double ns);

/* Takes a KL_TIMING record, and corrects for the overhead of the CUDA events. */
void kl_durations_take_timing(struct kl_table *durations, const struct kl_call_key *name,
                              const struct kl_event *timing);

/* Fills in the group's lengths, and whether they are more than a guess. */
void kl_durations_estimate(const struct kl_table *durations, unsigned multiprocessors,
                           struct kl_call_group *group);

/* The GPU's time on all of the group's work in one time class: as CUPTI measured it, or else as
 * timed. */
static inline double kl_gpu_ns(const struct kl_call_group *group, enum kl_time_class time_class)
{
    const struct kl_call_sums *sums = &group->sums[time_class];
    if (sums->runs > 0 || time_class == KL_TIME_EXACT)
        return sums->measured_ns;
    return group->is_timed ? sums->calls * group->length_ns[KL_LEVEL_MEAN - 1] : 0;
}

#endif

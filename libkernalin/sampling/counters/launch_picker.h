/* Chooses the launches whose counters are read. It only keeps books, under its caller's lock.
 *
 * A shape is a kernel with its grid, block, device and Python stack. One that comes back is first
 * rehearsed: run with the GPU to itself while its thread is held. That gives its length, and shows
 * that it waits for nothing later, which under the profiler would never come. The shapes that weigh
 * most are then measured in a round, one group after another, since changing the group is slow. */
#ifndef KL_SAMPLING_COUNTERS_LAUNCH_PICKER_H
#define KL_SAMPLING_COUNTERS_LAUNCH_PICKER_H

#include "libkernalin/sampling/counters/metric_groups.h"

struct kl_surveyed {
    uint64_t key;
    uint64_t launches;
    uint64_t last_seen; /* these two count all launches */
    uint64_t longest_gap;
    double ns; /* 0 until it is rehearsed */
    bool is_left_alone;
    bool is_heavy;
    uint8_t rounds;
    uint8_t round; /* the latest that it was chosen for */
    uint8_t measured[KL_MAX_GROUPS];
};

enum kl_errand {
    KL_PASS,
    KL_REHEARSE,
    KL_OPEN_ROUND,
    KL_MEASURE,
    KL_CLOSE_ROUND,
};

bool kl_survey_open(void);

/* NULL once there are too many shapes. */
struct kl_surveyed *kl_survey_count(const struct kl_record *launch);

/* `shape` may be NULL. A measurement is of kl_survey_group. */
enum kl_errand kl_survey_errand(const struct kl_surveyed *shape, uint64_t now_ns);
unsigned kl_survey_group(void);

void kl_survey_rehearsed(struct kl_surveyed *shape, double ns);
void kl_survey_open_round(const struct kl_plan *plan, unsigned device, uint64_t now_ns);
void kl_survey_measured(struct kl_surveyed *shape, unsigned group, double ns, uint64_t now_ns);
void kl_survey_waive_patching(struct kl_surveyed *shape);
void kl_survey_close_round(void);

#endif

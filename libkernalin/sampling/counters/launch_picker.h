/* Chooses the launches whose counters are read. It only keeps counts, under its caller's lock.
 *
 * A launch configuration is a kernel with its grid, block, device and Python stack. One that
 * repeats first gets a trial run: it is timed alone on the GPU while its thread waits. That gives
 * its length, and shows that it does not wait for later work, which under the profiler would never
 * come. The configurations with the most GPU time are then measured in a round, one metric group
 * after another, since changing the group is slow. */
#ifndef KL_SAMPLING_COUNTERS_LAUNCH_PICKER_H
#define KL_SAMPLING_COUNTERS_LAUNCH_PICKER_H

#include "libkernalin/sampling/counters/metric_groups.h"

struct kl_candidate {
    uint64_t key;
    uint64_t launches;
    uint64_t last_seen; /* these two count all launches */
    uint64_t longest_gap;
    double ns; /* 0 until its trial run */
    bool is_excluded;
    bool is_heavy;
    bool has_line_table;
    uint8_t rounds;
    uint8_t round; /* the latest round that it was chosen for */
    uint8_t measured[KL_MAX_GROUPS];
};

enum kl_action {
    KL_PASS,
    KL_TRIAL_RUN,
    KL_OPEN_ROUND,
    KL_MEASURE,
    KL_CLOSE_ROUND,
};

bool kl_picker_open(void);

/* NULL once there are too many launch configurations. */
struct kl_candidate *kl_picker_count(const struct kl_record *launch);

/* `configuration` may be NULL. A measurement is of kl_picker_group. */
enum kl_action kl_picker_action(const struct kl_candidate *configuration, uint64_t now_ns);
unsigned kl_picker_group(void);

void kl_picker_timed(struct kl_candidate *configuration, double ns);
void kl_picker_open_round(const struct kl_plan *plan, unsigned device, uint64_t now_ns);
void kl_picker_measured(struct kl_candidate *configuration, unsigned group, double ns,
                        uint64_t now_ns);
void kl_picker_skip_patching(struct kl_candidate *configuration);
void kl_picker_close_round(void);

#endif

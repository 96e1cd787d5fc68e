/* What changed between two concluded reports. Texts are in the later one's arena. */
#ifndef KL_FINDINGS_REPORT_DIFF_H
#define KL_FINDINGS_REPORT_DIFF_H

#include "decoder/findings/report/report.h"

enum kl_measure {
    KL_STEP_TIME,
    KL_P95_STEP_TIME,
    KL_PEAK_MEMORY,
    KL_PEAK_TENSORS,
    KL_STEP_LAUNCHES,
    KL_BUSY_SHARE,
    KL_MEAN_STEP_TIME,
    KL_THROUGHPUT,
    KL_MEASURES,
};

enum {
    KL_MAX_CHANGED_KERNELS = 2 * KL_MAX_TOP,
    KL_MAX_COMPARED_RANGES = 64,
};

/* An unknown figure is NAN. */
struct kl_change {
    const char *name;
    double before;
    double after;
    double share; /* of the figure before */
    double noise; /* as such a share; NAN if it cannot be told */
};

/* Both changes have the range's name. */
struct kl_range_change {
    double count[2];
    struct kl_change median;
    struct kl_change p99;
};

struct kl_finding_change {
    const struct kl_finding *before; /* one of these may be NULL */
    const struct kl_finding *after;
};

struct kl_limit {
    enum kl_time_category category; /* KL_TIME_CATEGORIES if unknown */
    const char *text;
};

struct kl_comparison {
    struct kl_report *before;
    struct kl_report *after;
    const char *verdict;
    struct kl_change measure[KL_MEASURES];
    struct kl_change role[KL_MEMORY_ROLES];       /* at the peak of each run's fullest GPU */
    struct kl_change computing[KL_COMPUTE_PARTS]; /* GPU time per step */
    struct kl_change flops_per_second;
    struct kl_change mfu;
    size_t range_count;
    struct kl_range_change range[KL_MAX_COMPARED_RANGES]; /* those that take most time first */
    size_t phase_count;
    struct kl_change phase[KL_PHASE_KINDS]; /* the whole time of each kind that either run has */
    size_t kernel_count;
    struct kl_change kernel[KL_MAX_CHANGED_KERNELS]; /* GPU time per step, most changed first */
    size_t finding_count;
    struct kl_finding_change *finding; /* new ones, then those that remain, then those that went */
    struct kl_limit limit[2];
    size_t caveat_count;
    const char *caveat[8];
};

void kl_compare(struct kl_comparison *comparison, struct kl_report *before,
                struct kl_report *after);

/* NULL if a finding of the earlier run is really gone; else why its rule could not be checked. */
const char *kl_why_gone(const struct kl_comparison *comparison, const struct kl_finding *finding);

extern const char *const kl_measure_names[KL_MEASURES];

static inline bool kl_is_above_noise(const struct kl_change *change)
{
    return change->share > change->noise || -change->share > change->noise;
}

#endif

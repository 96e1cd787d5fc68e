/* One device's steady time, as the rules about time and the report both see it. */
#ifndef KL_FINDINGS_TIME_STEADY_TIME_H
#define KL_FINDINGS_TIME_STEADY_TIME_H

#include "decoder/findings/rule.h"

#define KL_LEAST_SAMPLED_NS (390.0 * KL_MS) /* two of NVML's samples */

/* What the GPU's busy time is known from, weakest first. */
enum kl_basis {
    KL_BASIS_NONE,
    KL_BASIS_SYNCS, /* only an upper bound */
    KL_BASIS_COUNTERS,
    KL_BASIS_TIMED,
    KL_BASIS_EXACT,
};

/* Steady-state figures are given per step, or per second where most of the time is not in steps. */
struct kl_pace {
    bool stepped;
    double ns;
    const char *per; /* "per step" */
};

struct kl_time_view {
    enum kl_time_class index;
    const struct kl_time_totals *totals;
    enum kl_basis basis;
    struct kl_pace pace;
    double total_ns;
    /* Of the loop's time. Checkpoints and the like take the rest, and no change to the steps
     * shortens those. */
    double stepping_share;
    double category_ns[KL_TIME_CATEGORIES]; /* these add up to the total */
    /* What brings the rebuilt timeline into line with NVML's samples. */
    double busy_scale;
    double idle_scale;
    double busy_share;      /* NAN if unknown */
    double own_ns;          /* see kl_own_work_ns */
    double neighbour_share; /* of the time; 0 unless it shows clearly */
};

struct kl_time_view kl_time_view_of(const struct kl_trace *trace, const struct kl_run *run,
                                    const struct kl_device_time *gpu);

/* On a shared GPU: the time of the job's own work in one class, by its timed samples. NAN if the
 * GPU is not shared, or if too little was timed. */
double kl_own_work_ns(const struct kl_device_time *gpu, enum kl_time_class time_class);

/* NULL for none. */
const char *kl_basis_name(enum kl_basis basis);

/* "3.1 ms of an average step of 12 ms", for a share of the loop's time. */
const char *kl_time_gain_text(const struct kl_rule_input *input, double share);

/* Adds gain_share, and the same in milliseconds. */
void kl_add_gain(const struct kl_rule_input *input, struct kl_metrics *metrics, double share);

/* Adds a rate under both of its names; the one for steps is unknown without them. */
void kl_add_rate(const struct kl_rule_input *input, struct kl_metrics *metrics, const char *name,
                 double per_ns);

/* Why the clocks were throttled, or NULL unless they were for a good part of the time. */
const char *kl_throttle_cause(const struct kl_rule_input *input);

/* The rows that say where the time went. */
void kl_add_time_rows(const struct kl_rule_input *input, struct kl_evidence_table *table);

extern const char *const kl_category_labels[KL_TIME_CATEGORIES];

#endif

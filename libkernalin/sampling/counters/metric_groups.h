/* Packs the metrics into groups that a chip can each count in one pass. Needs no GPU. */
#ifndef KL_SAMPLING_COUNTERS_METRIC_GROUPS_H
#define KL_SAMPLING_COUNTERS_METRIC_GROUPS_H

#include "libkernalin/format/counters.h"
#include "libkernalin/sampling/counters/profiler.h"

enum {
    KL_MAX_GROUPS = 8,
    KL_MAX_GROUP_METRICS = 24,
};

struct kl_metric_group {
    bool patches;    /* the kernel's code */
    bool is_by_line; /* it is source_lines.h's, and has no metrics here */
    size_t count;
    const char *name[KL_MAX_GROUP_METRICS];
    uint8_t counter[KL_MAX_GROUP_METRICS];
    struct kl_image config;
};

/* The first group holds the DRAM traffic and the Tensor Cores' share. */
struct kl_plan {
    size_t count;
    struct kl_metric_group group[KL_MAX_GROUPS];
};

/* Metrics that fit no group are left out. */
void kl_plan_groups(const struct kl_chip *chip, struct kl_plan *plan);

/* From CUPTI's unit to the trace's. */
double kl_metric_value(const char *name, double value);

#endif

/* Counts one group of metrics over one launch at a time. From kl_range_profiler_begin until
 * kl_range_profiler_close, the profiler holds the GPU's performance monitor. One thread at a
 * time. */
#ifndef KL_SAMPLING_COUNTERS_RANGE_PROFILER_H
#define KL_SAMPLING_COUNTERS_RANGE_PROFILER_H

#include "libkernalin/sampling/counters/metric_groups.h"

/* Makes the plan, for the chip of that context's device. Slow, and needed once. */
int kl_range_profiler_plan(const void *context, unsigned device);
const struct kl_plan *kl_range_profiler_groups(void);

/* Whether the plan holds for another device too. */
bool kl_range_profiler_suits(unsigned device);

/* Around exactly one launch. The first is slow when the group changes, and the second gives a value
 * for each of the group's metrics. */
int kl_range_profiler_begin(const void *context, unsigned group);
int kl_range_profiler_end(double values[KL_MAX_GROUP_METRICS]);

void kl_range_profiler_close(void);

#endif

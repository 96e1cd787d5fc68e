/* Turns CUPTI's PM samples of one device into KL_PM_SAMPLE records. While open, the sampler holds
 * the GPU's performance monitor. One thread at a time, with kl_self.busy set. */
#ifndef KL_SAMPLING_COUNTERS_PM_SAMPLER_H
#define KL_SAMPLING_COUNTERS_PM_SAMPLER_H

#include "libkernalin/format/counters.h"
#include "libkernalin/sampling/counters/profiler.h"

/* In the order of a record's fields. */
extern const char *const kl_pm_sample_metrics[KL_PM_SAMPLE_SHARES];

int kl_pm_sampler_open(unsigned device);
bool kl_pm_sampler_is_open(void);

/* To be called at least twice per second. */
int kl_pm_sampler_drain(void);

void kl_pm_sampler_close(bool may_stage);

#endif

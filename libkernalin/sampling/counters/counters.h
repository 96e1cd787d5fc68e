/* Counters mode: holds a few of the host's launches, for a trial run or to read their counters,
 * until KERNALIN_COUNTER_SECONDS is used up. For the hooks, with kl_self.busy set. */
#ifndef KL_SAMPLING_COUNTERS_COUNTERS_H
#define KL_SAMPLING_COUNTERS_COUNTERS_H

#include "libkernalin/sampling/counters/perfmon_owner.h"
#include "libkernalin/sampling/launch_arguments.h"

/* When recording starts. */
void kl_counters_open(const struct kl_config *config);

/* From a hook, once there is a context and timeline mode has tried to start. */
void kl_counters_start_if_set(unsigned device);

/* True if the launch is held. The launch then has the GPU to itself, and must not enter the
 * gate. */
bool kl_counters_hold(const struct kl_launch *launch);

/* As soon as a held launch has returned. */
void kl_counters_release(const struct kl_launch *launch, bool has_run);

#endif

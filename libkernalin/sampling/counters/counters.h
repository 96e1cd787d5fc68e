/* Counters mode: holds a few of the host's launches, to rehearse them or to read their counters,
 * until the time allowed for that is spent. For the hooks, with kl_self.busy set. */
#ifndef KL_SAMPLING_COUNTERS_COUNTERS_H
#define KL_SAMPLING_COUNTERS_COUNTERS_H

#include "libkernalin/sampling/counters/perfmon_owner.h"
#include "libkernalin/sampling/launch_arguments.h"

/* When recording starts. */
void kl_counters_open(const struct kl_config *config);

/* From a hook, once there is a context and timeline mode has had its turn. */
void kl_counters_start_if_set(unsigned device);

/* True if the launch is held. It then has the GPU to itself, and is not to pass the gate. */
bool kl_counters_hold(const struct kl_launch *launch);

/* As soon as a held launch has returned. */
void kl_counters_release(const struct kl_launch *launch, bool has_run);

#endif

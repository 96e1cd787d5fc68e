/* What owns the GPU's performance monitor: a round of the range profiler, a window of PM samples,
 * or nothing. A background thread opens the windows, and ends a round that has stalled.
 *
 * Lock order: this, then the launch picker's or the timeline's. */
#ifndef KL_SAMPLING_COUNTERS_PERFMON_OWNER_H
#define KL_SAMPLING_COUNTERS_PERFMON_OWNER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "libkernalin/config.h"

/* Whether calls must pass the gate, and whether launches still go to the launch picker. */
extern _Atomic bool kl_perfmon_is_running;
extern _Atomic bool kl_counters_are_on;

/* From a hook, once timeline mode has started on that device. */
void kl_perfmon_start(enum kl_pm_sampling sampling, unsigned device);

/* Says on stderr and in the trace why there will be no counters. */
void kl_perfmon_explain(const char *why);

/* Takes the lock, unless another thread holds it for too long. A capture begins only under the
 * lock. */
bool kl_perfmon_enter(void);
void kl_perfmon_leave(void);

/* These four under the lock. The first gives CUPTI's result. */
int kl_perfmon_open_round(const void *context, unsigned device);
const void *kl_perfmon_round_context(void); /* NULL between rounds */
void kl_perfmon_close_round(void);
void kl_perfmon_give_up(int result);

/* Any thread: before a context ends, and before another tool's call goes on to CUPTI. */
void kl_perfmon_release(void);
void kl_perfmon_yield(void);

/* In a forked child. */
void kl_perfmon_forget(void);

#endif

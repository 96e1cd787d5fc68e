/* Timeline mode: turns CUPTI's activity records on and off, and gives CUPTI up to any other tool.
 *
 * Once another tool has asked for CUPTI, we never attach again. That tool may keep its callbacks
 * and its clock between sessions, and taking them back could spoil its next session. */
#ifndef KL_SAMPLING_TIMELINE_TIMELINE_H
#define KL_SAMPLING_TIMELINE_TIMELINE_H

#include <stdbool.h>

#include "libkernalin/sampling/cupti_abi.h"

/* When recording starts: whether KERNALIN_MODE asks for a timeline. */
void kl_timeline_open(bool wanted);

/* Also then. The observer is called inside the driver, on the thread that loads a module. */
typedef void kl_module_observer(const struct kl_cupti_module *module);
void kl_timeline_observe_modules(kl_module_observer *on_module);

/* From a hook, once there is a context. */
void kl_timeline_start_if_set(void);

bool kl_timeline_is_on(void);

/* While the range profiler has the GPU. */
void kl_timeline_pause(bool paused);

/* From the compressor: acts on `kernalin timeline`. */
void kl_timeline_take_request(void);

/* Any thread, at any time, before another tool's call goes on to CUPTI. */
void kl_timeline_yield(void);

/* In a forked child. */
void kl_timeline_forget(void);

#endif

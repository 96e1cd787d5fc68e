/* The thread that records NVML samples of each device that the process uses. It is separate from
 * the compressor because an NVML call can block for a long time. */
#ifndef KL_SAMPLING_NVML_SAMPLER_H
#define KL_SAMPLING_NVML_SAMPLER_H

#include <stdbool.h>

#include "libkernalin/sampling/nvml/nvml.h"

/* Before recording starts. */
void kl_sampler_disable(void);

/* Any host thread, once for each device. The first call starts the thread. */
void kl_sampler_watch(unsigned device, const char uuid[KL_UUID_TEXT_BYTES]);

/* The three fork handlers. A child must not inherit NVML's or the loader's locks from this thread.
 */
void kl_sampler_hold(void);
void kl_sampler_release(void);

/* Around any call that may attach CUPTI, to keep NVML out of use meanwhile. False if an NVML call
 * did not return in time. Pauses nest. */
bool kl_sampler_pause(void);
void kl_sampler_resume(void);
void kl_sampler_forget(void);

#endif

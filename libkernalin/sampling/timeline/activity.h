/* The buffers that CUPTI fills, and the staging of their records.
 *
 * CUPTI calls the first two functions on any thread, even on one of the host's in the middle of a
 * hook. So they only hand buffers over. */
#ifndef KL_SAMPLING_TIMELINE_ACTIVITY_H
#define KL_SAMPLING_TIMELINE_ACTIVITY_H

#include "libkernalin/sampling/cupti.h"

kl_cupti_request kl_activity_request;
kl_cupti_complete kl_activity_complete;

/* These two under the timeline's lock, and the second with kl_self.busy set. */
bool kl_activity_open(void);
void kl_activity_drain(const struct kl_cupti *cupti);

#endif

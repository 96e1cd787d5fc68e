/* Each GPU's memory peak over the whole run, and the stacks that held it. Compressor thread only.
 */
#ifndef KL_RING_PEAKS_H
#define KL_RING_PEAKS_H

#include "libkernalin/format/failure.h"

typedef void kl_restater(void *keyframe, const struct kl_record *record, uint32_t thread);

bool kl_peaks_open(void);

/* `peak` says whether this is a tensor or the driver's memory. `alloc` is the record that made it.
 */
void kl_peaks_add(enum kl_incident_op peak, const struct kl_record *alloc, uint64_t bytes,
                  uint64_t step);
void kl_peaks_remove(enum kl_incident_op peak, const struct kl_record *alloc, uint64_t bytes);
void kl_peaks_reserve(unsigned device, uint64_t more_bytes); /* modulo 2^64 */

/* Fills in the memory now in use on the OOM's device. */
void kl_peaks_describe_oom(struct kl_record *incident);

void kl_peaks_restate(kl_restater *restate, void *keyframe);

#endif

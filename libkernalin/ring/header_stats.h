/* The few figures in the header that `kernalin watch` reads without decoding anything. */
#ifndef KL_RING_HEADER_STATS_H
#define KL_RING_HEADER_STATS_H

#include <stdint.h>

/* From any thread. */
void kl_vitals_note_step(void);

/* The rest are for the compressor. */
void kl_vitals_open(void);
void kl_vitals_update(void);

/* Of the latest steps; 0 without any. */
uint64_t kl_vitals_step_ns(void);

#endif

/* The few figures in the header that `kernalin watch` reads without decoding anything. */
#ifndef KL_RING_HEADER_STATS_H
#define KL_RING_HEADER_STATS_H

#include <stdint.h>

/* From any thread. */
void kl_header_stats_note_step(void);

/* The rest are for the compressor. */
void kl_header_stats_open(void);
void kl_header_stats_update(void);

/* The mean length of the latest steps; 0 without any. */
uint64_t kl_header_stats_step_ns(void);

/* How long ago the host last made a call, to within a fifth of a second. Any thread. */
uint64_t kl_header_stats_quiet_ns(void);

#endif

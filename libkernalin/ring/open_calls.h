/* The calls that host threads are inside. Compressor thread only. */
#ifndef KL_RING_OPEN_CALLS_H
#define KL_RING_OPEN_CALLS_H

#include <stdbool.h>
#include <stdint.h>

bool kl_has_open_call(void);

/* Puts those that began before the cutoff in the file's status area, for the next publishing of the
 * header. */
void kl_open_calls_copy(uint64_t cutoff_ticks);

#endif

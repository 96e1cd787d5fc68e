/* The named ranges that a thread is in: NVTX's and record_function's. Any host thread, at any time.
 * They are followed from the start, and recorded once recording has begun. */
#ifndef KL_STACKS_RANGES_H
#define KL_STACKS_RANGES_H

#include <stdint.h>

void kl_ranges_open(void);

/* `owner` is the address of a small object that stands for the range, or 0 for one of NVTX's. The
 * name may be NULL. */
void kl_range_begin(const char *name, uintptr_t owner);

/* Ends the innermost range whose owner holds that address, if there is one. */
void kl_range_end(uintptr_t within_owner);

#endif

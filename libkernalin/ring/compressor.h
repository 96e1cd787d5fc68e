/* The thread that empties staging into the ring, and keeps the ring readable across wraps. */
#ifndef KL_RING_COMPRESSOR_H
#define KL_RING_COMPRESSOR_H

#include <stdbool.h>

bool kl_compressor_start(void);

/* At exit: has everything written, but waits only so long for a stalled disk. */
void kl_compressor_finish(void);

#endif

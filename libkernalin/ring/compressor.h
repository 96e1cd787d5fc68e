/* The thread that empties staging into the ring, and keeps the ring readable across wraps. */
#ifndef KL_RING_COMPRESSOR_H
#define KL_RING_COMPRESSOR_H

#include <stdbool.h>

bool kl_compressor_start(void);

/* For events that the process may not outlive for long. It does not wait. */
void kl_compressor_flush_soon(void);

/* At exit: waits for everything to be written, with a time limit in case the disk has stalled. */
void kl_compressor_finish(void);

#endif

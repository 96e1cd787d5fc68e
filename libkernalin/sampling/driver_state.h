/* What the hooks know of the driver's state, for code that makes driver calls of its own. Any
 * thread. */
#ifndef KL_SAMPLING_DRIVER_STATE_H
#define KL_SAMPLING_DRIVER_STATE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Raised when a context ends, since its handle may come back on another device. Never 0. */
extern _Atomic uint32_t kl_context_epoch;

extern _Atomic int kl_open_captures;

/* Raised before and after each call that begins a capture. */
extern _Atomic uint32_t kl_capture_edges;

/* While no capture is open anywhere, no call needs to ask the driver. */
static inline bool kl_capture_is_open(void)
{
    return atomic_load_explicit(&kl_open_captures, memory_order_relaxed) > 0;
}

#endif

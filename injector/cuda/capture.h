/* Tells work that goes into a graph from work that runs. Any thread. */
#ifndef KL_CUDA_CAPTURE_H
#define KL_CUDA_CAPTURE_H

#include "injector/cuda/hook.h"

extern _Atomic int kl_open_captures;

/* While no capture is open anywhere, no call needs to ask the driver. */
static inline bool kl_capture_is_open(void)
{
    return atomic_load_explicit(&kl_open_captures, memory_order_relaxed) > 0;
}

/* Not for the legacy stream, which cannot capture. */
void kl_mark_if_captured(const struct kl_call *call, struct kl_record *record);

/* Whether that stream began a capture which is still open. Asks the driver nothing. */
bool kl_stream_began_capture(uint64_t stream);

#endif

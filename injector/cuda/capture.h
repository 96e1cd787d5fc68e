/* Tells work that goes into a graph from work that runs. Any thread. */
#ifndef KL_CUDA_CAPTURE_H
#define KL_CUDA_CAPTURE_H

#include "injector/cuda/hook.h"
#include "libkernalin/sampling/driver_state.h"

/* Not for the legacy stream, which cannot capture. */
void kl_mark_if_captured(const struct kl_call *call, struct kl_record *record);

/* Whether that stream began a capture which is still open. Makes no driver call. */
bool kl_stream_began_capture(uint64_t stream);

#endif

/* A torch.profiler trace, as the events that timeline mode would have recorded. */
#ifndef KL_READ_KINETO_PROFILE_H
#define KL_READ_KINETO_PROFILE_H

#include "decoder/read/trace.h"

/* NULL, or the cause and the cure. The trace must be closed either way. */
const char *kl_profile_open(struct kl_trace *trace, const char *path, struct kl_arena *arena);

bool kl_profile_next(struct kl_trace *trace, struct kl_event *event);
void kl_profile_close(struct kl_profile *profile);

#endif

/* A PyTorch memory snapshot, as the events that a recording would have had. */
#ifndef KL_READ_SNAPSHOT_SNAPSHOT_H
#define KL_READ_SNAPSHOT_SNAPSHOT_H

#include "decoder/read/trace.h"

/* Returns NULL, or the cause and the cure. Either way the trace must be closed. */
const char *kl_snapshot_open(struct kl_trace *trace, const char *path, struct kl_arena *arena);
bool kl_snapshot_next(struct kl_trace *trace, struct kl_event *event);
void kl_snapshot_close(struct kl_snapshot *snapshot);

#endif

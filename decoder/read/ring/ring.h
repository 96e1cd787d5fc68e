/* Reads a ring file: its chunks by number, then what is still staged. */
#ifndef KL_READ_RING_RING_H
#define KL_READ_RING_RING_H

#include "decoder/read/trace.h"

/* Takes the descriptor. Returns NULL, or the cause and the cure. Either way it must be closed. */
const char *kl_ring_open(struct kl_trace *trace, int fd, struct kl_arena *arena);
bool kl_ring_next(struct kl_trace *trace, struct kl_event *event);
void kl_ring_close(struct kl_reader *reader);

#endif

/* Without Python few calls have a stack. A copy, a sync or a graph launch that has none is known by
 * its position: the thread's last kernel, and how many calls have come since. */
#ifndef KL_MODEL_RUN_CALL_POSITION_H
#define KL_MODEL_RUN_CALL_POSITION_H

#include "decoder/model/run/thread_ranges.h"

/* Takes each call in turn. Returns `stack`, or else the only stack that has been seen in this
 * position. */
uint32_t kl_stack_by_position(struct kl_threads *threads, struct kl_host_thread *thread,
                              const struct kl_record *call, uint32_t stack);

#endif

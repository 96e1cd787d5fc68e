/* Each stream's launches since it was last synchronized. Keyframes restate those of a stream that
 * has fallen silent, so that other threads' events cannot wrap them away. Compressor thread only.
 */
#ifndef KL_RING_LAST_WORK_H
#define KL_RING_LAST_WORK_H

#include "libkernalin/ring/peaks.h"

bool kl_last_work_open(void);
void kl_last_work_apply(const struct kl_record *record, uint32_t thread);
void kl_last_work_restate(kl_restater *restate, void *keyframe);

#endif

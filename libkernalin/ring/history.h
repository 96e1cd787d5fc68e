/* A coarse history of the whole run, which outlives the ring's wraps. Compressor thread only. */
#ifndef KL_RING_HISTORY_H
#define KL_RING_HISTORY_H

#include "libkernalin/format/record.h"

void kl_history_open(void);

/* After kl_keyframe_state_apply has seen the record. */
void kl_history_apply(const struct kl_record *record);

bool kl_history_write(void);

#endif

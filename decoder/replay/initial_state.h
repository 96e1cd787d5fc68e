/* Sets up a replay's initial state, after a wrap or in a snapshot that starts mid-run. Both
 * functions put each block of the initial state in `slots`. */
#ifndef KL_REPLAY_INITIAL_STATE_H
#define KL_REPLAY_INITIAL_STATE_H

#include "decoder/replay/allocator.h"

/* Lays memory out just as it was. That is right only for the recorded settings. */
void kl_init_as_recorded(struct kl_allocator *allocator, const struct kl_replay_script *script,
                         struct kl_replay_block **slots);

/* Replays as much of the past as is known: the allocation of each block that is still live, and for
 * each large segment the allocation that made it, which is then freed. Private pools stay as they
 * were, since a graph's allocations never recur. `lanes` maps the recorded lanes. False on an
 * OOM. */
bool kl_init_rebuilt(struct kl_allocator *allocator, const struct kl_replay_script *script,
                     const uint32_t *lanes, struct kl_replay_block **slots);

#endif

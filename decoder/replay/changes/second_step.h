/* The rest of a first step that failed after its forward pass, and the next step up to the same
 * point. That one needs more: the optimizer's state is there, and splits the cache's segments. */
#ifndef KL_REPLAY_CHANGES_SECOND_STEP_H
#define KL_REPLAY_CHANGES_SECOND_STEP_H

#include "decoder/replay/changes/outlook.h"

/* `tensors` are the program's, after the change. Returns the time of the last one added. */
uint64_t kl_add_second_step(const struct kl_program *program, const struct kl_job_change *change,
                            kl_program_tensors *tensors);

#endif

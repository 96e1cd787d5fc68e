/* Records where the GPU had got to when a call first returns a sticky error. For the dispatcher,
 * outside kl_self.busy. */
#ifndef KL_CUDA_ERRORS_H
#define KL_CUDA_ERRORS_H

#include <stdbool.h>

void kl_note_error(int result, bool was_recorded);

/* For a call that has no record of its own. Returns `result`. */
static inline int kl_note_unrecorded(int result)
{
    if (result != 0)
        kl_note_error(result, false);
    return result;
}

#endif

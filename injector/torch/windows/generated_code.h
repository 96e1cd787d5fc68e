/* Records which of the job's lines each line of Inductor's generated code stands for. */
#ifndef KL_TORCH_WINDOWS_GENERATED_CODE_H
#define KL_TORCH_WINDOWS_GENERATED_CODE_H

#include <stdint.h>

/* The calling thread makes a tensor at this stack, in an open window. With kl_self.busy set, and no
 * lock held. */
void kl_note_generated_code(uint32_t stack);

#endif

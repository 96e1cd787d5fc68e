/* Recognizes the few instructions that confirm a step of unwinding. Sampler thread only. */
#ifndef KL_SAMPLING_UNWIND_INSTRUCTIONS_H
#define KL_SAMPLING_UNWIND_INSTRUCTIONS_H

#include "libkernalin/sampling/unwind/modules.h"

/* Whether a call of any kind ends at this address. */
bool kl_follows_call(uintptr_t address);

/* The rest is for x86-64 alone. */

/* The function that the call before this address names, directly or through the module's PLT or
 * GOT. 0 for a call through a pointer. */
uintptr_t kl_called_function(const struct kl_module *module, uintptr_t return_address);

/* The bytes that a function has taken for its locals between setting up its frame pointer and `pc`.
 * -1 if that is not a constant. */
int32_t kl_locals_bytes(uintptr_t frame_set_at, uintptr_t pc);

#endif

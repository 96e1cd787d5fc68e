/* Describes an operator's boxed arguments, from PyTorch's structs alone. It calls nothing of
 * PyTorch's, since a tensor's methods could run the job's own code. Any thread. */
#ifndef KL_TORCH_WINDOWS_ARGUMENTS_H
#define KL_TORCH_WINDOWS_ARGUMENTS_H

#include "libkernalin/format/operators.h"

/* A c10::IValue. */
struct kl_boxed_value {
    uint64_t payload;
    uint32_t tag;
};

/* Returns how many words it wrote. The arguments that do not fit are left out. */
unsigned kl_describe_arguments(const struct kl_boxed_value *values, size_t count,
                               uint64_t words[KL_MAX_ARGUMENT_WORDS]);

#endif

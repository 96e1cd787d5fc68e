/* C++ names as people would write them. */
#ifndef KL_MODEL_STACKS_DEMANGLE_H
#define KL_MODEL_STACKS_DEMANGLE_H

#include "decoder/base/memory.h"

/* The whole name. One that is not mangled comes back as it is. */
const char *kl_demangle(struct kl_arena *arena, const char *symbol);

/* The function without namespaces and parameters, and its most telling template argument:
 * "vectorized_elementwise_kernel<CUDAFunctor_add>". */
const char *kl_short_name(struct kl_arena *arena, const char *symbol);

/* The same for a type_info name: "AddmmBackward0". */
const char *kl_short_type(struct kl_arena *arena, const char *type);

#endif

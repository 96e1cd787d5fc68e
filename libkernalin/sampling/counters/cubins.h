/* Copies of the loaded cubins that have line tables, up to a limit. Any thread. */
#ifndef KL_SAMPLING_COUNTERS_CUBINS_H
#define KL_SAMPLING_COUNTERS_CUBINS_H

#include <stdbool.h>

#include "libkernalin/sampling/cupti_abi.h"

struct kl_cubin {
    const char *data;
    size_t bytes;
};

void kl_keep_cubin(const struct kl_cupti_module *module);

/* The first at or after `*index` that has a function of this name, or NULL. It moves `*index` past
 * that one. The name may be NULL. */
const struct kl_cubin *kl_next_cubin_with(const char *function, size_t *index);

static inline bool kl_cubins_name(const char *function)
{
    return kl_next_cubin_with(function, &(size_t){0}) != NULL;
}

#endif

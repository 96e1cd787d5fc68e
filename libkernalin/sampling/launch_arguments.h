/* The arguments of a launch in progress. For the launching thread. */
#ifndef KL_SAMPLING_LAUNCH_ARGUMENTS_H
#define KL_SAMPLING_LAUNCH_ARGUMENTS_H

#include "libkernalin/format/counters.h"

/* The driver has accepted this function before. */
struct kl_launch {
    struct kl_record record;
    uint64_t function;
    void *const *parameters; /* one or neither of these is given */
    void *const *extra;
};

/* The distinct addresses of device memory among the arguments; no other argument is kept. Where
 * some may be missing, the last is KL_UNKNOWN. */
size_t kl_launch_addresses(const struct kl_launch *launch, uint64_t addresses[KL_MAX_ADDRESSES]);

#endif

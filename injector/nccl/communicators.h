/* NCCL's communicators, each with an id that is the same on all of its ranks. Any thread; NCCL lets
 * only one thread at a time use a communicator. */
#ifndef KL_NCCL_COMMUNICATORS_H
#define KL_NCCL_COMMUNICATORS_H

#include <stdatomic.h>
#include <stdint.h>

struct kl_communicator {
    _Atomic(const void *) handle;
    uint64_t id; /* 0 if its creation was not seen */
    uint64_t collectives;
    uint32_t splits;
    uint32_t shrinks;
    int rank;
    int size; /* 0 until it is known */
};

/* NULL if the handle is, or if there are too many. */
struct kl_communicator *kl_communicator_of(const void *handle);

#endif

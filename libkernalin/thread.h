/* What the recorder keeps for each thread. Only that thread touches it. */
#ifndef KL_THREAD_H
#define KL_THREAD_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>

#include "libkernalin/format/record.h"

/* The backward node that this thread is running. An exception leaves this stale, so it is trusted
 * only while `stack_marker`, a word on the wrapper's stack, is still there and intact. */
struct kl_backward_scope {
    const volatile uint64_t *stack_marker;
    uint64_t stack_marker_value;
    const char *const *const *node_vtable; /* its type's name is read only for a new stack */
    const void *python_base; /* frames from here outwards are already in caller_stack */
    uint32_t caller_stack;
    uint32_t forward_stack; /* where the node was made; 0 if unknown */
    uint64_t hash;          /* of those two and the node's type */
};

/* See cost.h. */
struct kl_meter {
    int32_t countdown;
    bool is_on;
    uint8_t part;
};

struct kl_laps {
    uint64_t since_ticks;
    uint32_t ticks[KL_COST_PARTS];
    uint32_t event; /* its place in the burst */
    uint32_t gap;   /* the events before the burst that were not timed */
};

/* What every event uses comes first, so that it takes few cache lines. */
struct kl_thread {
    _Alignas(64) bool busy; /* inside the recorder: a nested call passes through */
    uint8_t device;
    uint8_t unchecked_calls; /* how many more calls may assume that device */
    bool requires_tracker;   /* until PyTorch's allocate() is done */
    uint32_t used;           /* of the block */
    uint32_t call_limit;     /* how far launches may fill the block; 0 while staging is short */
    uint32_t memory_limit;   /* how far memory events may fill it */
    struct kl_block *block;
    uint64_t last_ticks;
    uint64_t parity;                        /* of the block */
    uint64_t requested_bytes;               /* of the allocate() that the thread is in, or 0 */
    const volatile uintptr_t *stack_marker; /* on the stack of the hook that is inside the driver */
    struct kl_marked_stream *marked_stream; /* of the latest launch, or NULL */

    int32_t timing_credit_us;    /* work that may pass before a call is timed */
    uint32_t correlation;        /* CUPTI's id for the call in progress */
    unsigned range_depth;        /* may pass the end of range_owner */
    const char *python_state;    /* if it can never be freed */
    uint64_t pthread;            /* set with that */
    _Atomic uint32_t *successor; /* of the previous launch; see sample_rates.h */
    struct kl_walk *walk;        /* the latest of its Python stack; see stacks/python_hash.h */
    uint16_t site_set;           /* where the latest stack was found */
    uint8_t operator_depth;      /* in a window: how many of PyTorch's operators it is in */
    struct kl_meter meter;
    struct kl_backward_scope backward;

    _Atomic uint64_t *shed_calls;
    struct kl_open_operators *operators; /* while that depth is not 0 */
    struct kl_laps laps;
    bool calls_cupti;
    uint32_t id;
    struct kl_writer *writer;
    uint32_t calls_to_native_sample;
    uint64_t random;
    const void *context;
    uint32_t context_epoch;
    uint64_t physical_bytes; /* of the latest cuMemCreate: an expandable segment's page size */
    bool marks_next_launch;
    bool is_in_nccl;
    bool is_in_cudnn;
    bool holds_perfmon;
    uint32_t measured_launch; /* the previous launch's number, if its arguments were kept */
    uintptr_t range_owner[KL_MAX_RANGE_DEPTH];
};

/* Initial-exec, so that reaching it never calls the loader or allocates. */
extern __thread struct kl_thread kl_self __attribute__((tls_model("initial-exec")));

/* Brackets our work on a host thread, outside the driver hooks' own path. */
static inline bool kl_enter(int *saved_errno)
{
    if (kl_self.busy)
        return false;
    kl_self.busy = true;
    *saved_errno = errno;
    return true;
}

static inline void kl_leave(int saved_errno)
{
    errno = saved_errno;
    kl_self.busy = false;
}

#endif

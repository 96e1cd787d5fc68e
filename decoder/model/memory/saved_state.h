/* The saved state of one device's memory at a notable moment, such as the peak or an OOM.
 *
 * A block or segment that was live at the moment is copied into the saved state when it ends, or
 * when the trace does. That gives the whole state at the moment, and marking a moment costs
 * nothing. */
#ifndef KL_MODEL_MEMORY_SAVED_STATE_H
#define KL_MODEL_MEMORY_SAVED_STATE_H

#include <stdbool.h>
#include <stdint.h>

#include "decoder/base/memory.h"
#include "libkernalin/format/names.h"

/* Before Hopper. No tensor is likely to be of just this size. */
#define KL_CUBLAS_WORKSPACE_BYTES ((uint64_t)8519680)

/* cuBLAS's workspaces come from the cache and are never freed: one for each stream and thread. This
 * gives a number for each of their sizes, from 1, and 0 for any other size. */
static inline unsigned kl_workspace_kind(uint64_t bytes)
{
    return (bytes == KL_CUBLAS_WORKSPACE_BYTES) + 2 * (bytes == 32 << 20) + 3 * (bytes == 1 << 20);
}

/* Adds up: reserved = live + rounding + pending + inactive split + reusable + private pools. */
struct kl_cache_breakdown {
    uint64_t reserved_bytes;
    uint64_t live_bytes;           /* as requested */
    uint64_t rounding_bytes;       /* of live blocks */
    uint64_t pending_bytes;        /* freed, but another stream may still use them */
    uint64_t inactive_split_bytes; /* free, in segments that a block keeps from being released */
    uint64_t reusable_bytes;       /* in segments that are wholly free */
    uint64_t private_bytes;        /* free, in the pools of CUDA graphs and the like */
};

static inline uint64_t kl_used_bytes(const struct kl_cache_breakdown *usage)
{
    return usage->live_bytes + usage->rounding_bytes + usage->pending_bytes;
}

struct kl_cache_block {
    uint64_t address;
    uint64_t requested_bytes;
    uint64_t bytes;
    uint64_t pool;
    uint64_t born;  /* these three count the device's allocator events */
    uint64_t freed; /* 0 while the program holds it */
    uint64_t died;
    uint64_t born_work; /* kl_work_done */
    int64_t born_ns;
    int64_t waited_ns; /* from its free until it was reusable; while pending, the free's time */
    uint32_t stack;
    uint32_t slot;                     /* in the replay script */
    uint32_t round;                    /* of the training loop, when it was allocated */
    uint32_t number;                   /* among the replay script's tensors */
    uint32_t section;                  /* see roles.h */
    uint32_t module : KL_NAME_ID_BITS; /* of its label */
    uint32_t label : 3;                /* enum kl_label_op plus one, or 0 */
    uint32_t is_workspace : 1;
};

enum kl_memory_role {
    KL_PARAMETERS,
    KL_GRADIENTS,
    KL_OPTIMIZER_STATE,
    KL_ACTIVATIONS, /* kept for backward */
    KL_TEMPORARIES,
    KL_OTHER_TENSORS,
    KL_MEMORY_ROLES,
};

/* A block that the program held at a moment, once its role is known. */
struct kl_held_tensor {
    uint64_t bytes;
    uint32_t stack;
    uint32_t module; /* that holds it, by its label; or 0 */
    uint8_t role;
    uint8_t label;
    uint8_t backwards;  /* the backward passes that began in its life, up to two */
    bool is_superseded; /* its stack's pass has begun again since, with no backward pass between */
};

/* The unit that can go back to the driver: a whole segment, or one page of an expandable one. */
struct kl_segment {
    uint64_t address;
    uint64_t bytes;
    uint64_t used_bytes;
    uint64_t unmapped_bytes;
    uint64_t pool;
    uint64_t born;
    uint64_t stream;
    int64_t born_ns;
    uint32_t stack;
    bool is_page;
};

/* Device memory that did not come through PyTorch's cache. */
struct kl_foreign {
    uint64_t bytes;
    uint64_t born_work;
    int64_t born_ns;
    uint32_t stack;
    uint32_t native_stack;
};

struct kl_moment {
    uint64_t ordinal; /* 0 if there has been no such moment */
    int64_t ns;
    bool is_whole; /* no allocator event before it was missing */
    struct kl_cache_breakdown usage;
    uint32_t stack; /* of the allocation at that moment */
    uint64_t request_bytes;
    uint64_t unmapped_bytes; /* of the reserved bytes: a pool's own allocator has unmapped them */
    uint64_t device_free_bytes; /* at a failure; else KL_UNKNOWN */
    KL_LIST(struct kl_cache_block) blocks;
    KL_LIST(struct kl_held_tensor) tensors; /* the blocks that were not pending */
    KL_LIST(struct kl_segment) segments;
    KL_LIST(struct kl_foreign) foreign;
};

enum kl_moment_kind {
    KL_AT_PEAK,           /* the most was in use while the most was reserved */
    KL_AT_RETRY,          /* the allocation retry with the most inactive split bytes */
    KL_AT_FAILURE,        /* the last allocation that failed in PyTorch */
    KL_AT_BACKLOG,        /* the allocation that found the most bytes waiting for other streams */
    KL_AT_DRIVER_FAILURE, /* the last allocation that failed in the driver, whoever asked */
    KL_AT_WINDOW_START,   /* the start of the window, after a wrap */
    KL_AT_CHOICE,         /* the step or time that the user named */
    KL_AT_END,
    KL_MOMENTS,
};

static inline bool kl_was_pending(const struct kl_moment *moment,
                                  const struct kl_cache_block *block)
{
    return block->freed && block->freed <= moment->ordinal;
}

#endif

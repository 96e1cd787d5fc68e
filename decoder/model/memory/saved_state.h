/* The state of one device's memory at a moment that matters.
 *
 * What has died since the moment is set aside as it dies. With what is still alive at the end, that
 * gives the whole state at the moment, and marking one costs nothing. */
#ifndef KL_MODEL_MEMORY_SAVED_STATE_H
#define KL_MODEL_MEMORY_SAVED_STATE_H

#include <stdbool.h>
#include <stdint.h>

#include "decoder/base/memory.h"

/* Before Hopper. No tensor is likely to be of just this size. */
#define KL_CUBLAS_WORKSPACE_BYTES ((uint64_t)8519680)

/* Adds up: reserved = live + rounding + pending + stranded + reusable + private pools. */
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
    int64_t waited_ns; /* from its free until it could be reused; until then, when that was */
    uint32_t stack;
    uint32_t slot;  /* in the demand */
    uint32_t round; /* of the training loop, at its birth */
    bool is_workspace;
};

/* The unit that can go back to the driver: a whole segment, or one page of an expandable one. */
struct kl_segment {
    uint64_t address;
    uint64_t bytes;
    uint64_t used_bytes;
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
    uint64_t ordinal; /* 0 if there has been none */
    int64_t ns;
    bool is_whole; /* no allocator event before it was missing */
    struct kl_cache_breakdown usage;
    uint32_t stack; /* the request that made the moment */
    uint64_t request_bytes;
    uint64_t device_free_bytes; /* at a failure; else KL_UNKNOWN */
    KL_LIST(struct kl_cache_block) blocks;
    KL_LIST(struct kl_segment) segments;
    KL_LIST(struct kl_foreign) foreign;
};

enum kl_moment_kind {
    KL_AT_PEAK,    /* the most was in use while the most was reserved */
    KL_AT_RETRY,   /* of the requests that had to flush the cache, the one with most stranded */
    KL_AT_FAILURE, /* the last request that PyTorch refused */
    KL_AT_BACKLOG, /* the request that found the most waiting for other streams */
    KL_AT_DRIVER_FAILURE, /* the last that the driver refused, whoever asked */
    KL_AT_OPENING,        /* of the window, after a wrap */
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

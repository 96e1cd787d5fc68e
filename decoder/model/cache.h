/* The state of PyTorch's caching allocator on one device, and the moments at which it matters. */
#ifndef KL_MODEL_CACHE_H
#define KL_MODEL_CACHE_H

#include "decoder/base/table.h"
#include "decoder/read/trace.h"

/* Adds up: reserved = live + rounding + pending + stranded + reusable + private pools. */
struct kl_ledger {
    uint64_t reserved_bytes;
    uint64_t live_bytes;     /* as requested */
    uint64_t rounding_bytes; /* of live blocks */
    uint64_t pending_bytes;  /* freed, but another stream may still use them */
    uint64_t stranded_bytes; /* free, in segments that a block keeps from being released */
    uint64_t reusable_bytes; /* in segments that are wholly free */
    uint64_t private_bytes;  /* free, in the pools of CUDA graphs and the like */
};

struct kl_cache_block {
    uint64_t address;
    uint64_t requested_bytes;
    uint64_t bytes;
    uint64_t born; /* these two count the device's allocator events */
    uint64_t died;
    int64_t born_ns;
    uint32_t stack;
    bool pending;
};

/* The unit that can go back to the driver: a whole segment, or one page of an expandable one. */
struct kl_segment {
    uint64_t address;
    uint64_t bytes;
    uint64_t used_bytes;
    uint64_t born;
    bool is_private;
};

/* What has died since the moment is set aside as it dies. With what is still alive at the end, that
 * gives the whole state at the moment, and marking one costs nothing. */
struct kl_moment {
    uint64_t ordinal; /* 0 if there has been none */
    int64_t ns;
    struct kl_ledger ledger;
    uint32_t stack; /* the request that made the moment */
    uint64_t request_bytes;
    uint64_t device_free_bytes; /* at a failure; else KL_UNKNOWN */
    KL_LIST(struct kl_cache_block) blocks;
    KL_LIST(struct kl_segment) segments;
};

enum kl_moment_kind {
    KL_AT_PEAK,    /* the most was in use while the most was reserved */
    KL_AT_RETRY,   /* of the requests that had to flush the cache, the one with most stranded */
    KL_AT_FAILURE, /* the last request that was refused */
    KL_MOMENTS,
};

enum {
    KL_SEGMENT_HINTS = 4096
};

struct kl_cache {
    bool valid; /* false from a missing event until a keyframe makes up for it */
    bool was_ever_invalid;
    bool reports_only; /* no segments and no requested sizes */
    bool expandable;
    bool has_sequence;
    uint32_t sequence;
    uint64_t ordinal;

    struct kl_ledger ledger;
    struct kl_table blocks;
    KL_LIST(struct kl_segment) segments; /* by address */
    uint32_t segment_hint[KL_SEGMENT_HINTS];

    uint64_t peak_live_bytes;
    uint64_t peak_allocated_bytes; /* with rounding, as PyTorch counts */
    uint64_t peak_used_bytes;      /* and with pending frees */
    uint64_t peak_reserved_bytes;
    bool in_empty_cache;
    bool under_pressure;
    uint64_t retries;
    uint64_t failures;
    struct kl_moment moment[KL_MOMENTS];
};

void kl_cache_init(struct kl_cache *cache);
void kl_cache_apply(struct kl_cache *cache, const struct kl_event *event);

/* Events are missing. What was learnt before still holds. */
void kl_cache_invalidate(struct kl_cache *cache);

/* Before a keyframe's records, and after them. */
void kl_cache_begin_state(struct kl_cache *cache);
void kl_cache_end_state(struct kl_cache *cache, int64_t ns);

/* Completes each moment's lists. No event may follow. */
void kl_cache_finish(struct kl_cache *cache);
void kl_cache_free(struct kl_cache *cache);

/* The first segment that ends after `address`, or `count`. */
size_t kl_segment_index(const struct kl_segment *segments, size_t count, uint64_t address);

static inline uint64_t kl_used_bytes(const struct kl_ledger *ledger)
{
    return ledger->live_bytes + ledger->rounding_bytes + ledger->pending_bytes;
}

#endif

/* The state of PyTorch's caching allocator on one device, and its saved states at notable
 * moments. */
#ifndef KL_MODEL_MEMORY_ALLOCATOR_STATE_H
#define KL_MODEL_MEMORY_ALLOCATOR_STATE_H

#include "decoder/base/table.h"
#include "decoder/model/memory/saved_state.h"
#include "decoder/read/trace.h"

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

    struct kl_cache_breakdown usage;
    struct kl_table blocks;
    KL_LIST(struct kl_segment) segments; /* by address */
    uint32_t segment_hint[KL_SEGMENT_HINTS];

    uint64_t peak_live_bytes;
    uint64_t peak_allocated_bytes; /* with rounding, as PyTorch counts */
    uint64_t peak_used_bytes;      /* and with pending frees */
    uint64_t earlier_used_bytes;   /* the same, before the window */
    uint64_t peak_reserved_bytes;
    bool in_empty_cache;
    bool under_pressure;
    uint64_t retries;
    uint64_t failures;
    uint64_t latest_mark;
    struct kl_moment moment[KL_MOMENTS];

    /* Of the latest event: its block or NULL, and the pool of a segment that it released. */
    struct kl_cache_block *touched;
    struct kl_cache_block gone;
    uint64_t released_pool;

    struct kl_usage_series *series; /* told of each block and segment that ends; may be NULL */
    struct kl_roles *roles;         /* told of each block that is freed */
    uint64_t unmapped_bytes;        /* see kl_moment */
};

void kl_cache_init(struct kl_cache *cache);
void kl_cache_apply(struct kl_cache *cache, const struct kl_event *event);

/* Saves the state at a moment that is not an allocator event. */
void kl_cache_mark(struct kl_cache *cache, enum kl_moment_kind kind, const struct kl_event *event);

/* The driver has mapped or unmapped a range. Returns whether it lies in one of the cache's whole
 * segments, whose pool's allocator has then taken the memory from under it, or given it back. */
bool kl_cache_remap(struct kl_cache *cache, uint64_t address, uint64_t bytes, bool is_mapped);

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

#endif

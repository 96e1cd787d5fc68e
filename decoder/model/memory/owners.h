/* Which lines held the memory at a saved moment. The model must have been finished. */
#ifndef KL_MODEL_MEMORY_OWNERS_H
#define KL_MODEL_MEMORY_OWNERS_H

#include "decoder/model/memory/allocator_state.h"
#include "decoder/model/stacks/line_totals.h"

enum kl_owner_value {
    KL_OWNER_RANK_BYTES, /* what the lines are ranked by */
    KL_OWNER_BYTES,
    KL_OWNER_BLOCKS,
    KL_OWNER_SUMMED_AGE_NS,
    KL_OWNER_WORKSPACE_BYTES,
};

/* Ranked by the bytes that they held, in tensors and, if asked, straight from the driver. */
struct kl_lines kl_owners_at(const struct kl_moment *moment, bool with_foreign,
                             struct kl_sites *sites);

/* The lines whose blocks had been freed, and were waiting for another stream. */
struct kl_lines kl_waiters_at(const struct kl_moment *moment, struct kl_sites *sites);

/* The lines with blocks in split segments, ranked by the free bytes that they keep from being
 * released. */
struct kl_lines kl_segment_holders_at(const struct kl_moment *moment, struct kl_sites *sites);

enum kl_segment_choice {
    KL_DEFAULT_SEGMENTS,
    KL_PRIVATE_SEGMENTS,
    KL_IDLE_STREAM_SEGMENTS,
};

/* The lines whose allocations made these segments, ranked by what was free in them. KL_OWNER_BLOCKS
 * counts segments here. */
struct kl_lines kl_creators_at(const struct kl_moment *moment, enum kl_segment_choice choice,
                               struct kl_sites *sites);

/* The streams that had a large cache of the default pool, and were using under half of it. */
struct kl_idle_streams {
    size_t count;
    uint64_t bytes;
};

struct kl_idle_streams kl_idle_streams_at(const struct kl_moment *moment);

#endif

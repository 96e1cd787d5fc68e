/* The passes that settle a timeline's oldest calls. For this folder alone.
 *
 * While they run, the last period is the one still open, and has no end. Each pass may look at the
 * whole queue. */
#ifndef KL_MODEL_TIME_FLUSH_H
#define KL_MODEL_TIME_FLUSH_H

#include "decoder/model/time/timeline.h"

/* Settles the first `count` calls and drops them. With `to_the_end`, nothing more will come. */
void kl_settle(struct kl_timeline *timeline, size_t count, bool to_the_end);

void kl_rebuild_runs(struct kl_timeline *timeline, size_t count, int64_t until_ns);
void kl_find_rhythm(struct kl_timeline *timeline);

/* How many of each list it has used up. */
struct kl_swept {
    size_t runs;
    size_t periods;
    size_t beats;
};

struct kl_swept kl_sweep(struct kl_timeline *timeline, size_t count, bool to_the_end);

/* What stays the same from one step to the next, even if shapes change. Native stacks are sampled,
 * and so do not. Never 0. */
static inline uint64_t kl_beat_of(const struct kl_source *source)
{
    uint64_t stack = source->is_native ? 0 : source->name.stack;
    return kl_hash_mix(stack << 8 | source->name.role,
                       source->name.what << 40 | source->name.what >> 24) |
           1;
}

static inline bool kl_call_is_launch(const struct kl_call *call)
{
    return call->role <= KL_ROLE_GRAPH;
}

/* A call that waits has given the GPU its work long before it returns. */
static inline int64_t kl_submitted_ns(const struct kl_call *call)
{
    return call->flags & KL_CALL_BLOCKS ? call->begin_ns : call->end_ns;
}

static inline enum kl_part kl_part_of(const struct kl_source_name *name)
{
    if (name->role == KL_ROLE_COPY)
        return KL_PART_COPIES;
    return name->traits & KL_COMMUNICATES ? KL_PART_COMMUNICATION : KL_PART_COMPUTE;
}

#endif

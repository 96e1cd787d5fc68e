/* Whose memory it was at a moment, by line. The cache must have been finished. */
#ifndef KL_MODEL_OWNERS_H
#define KL_MODEL_OWNERS_H

#include "decoder/model/cache.h"
#include "decoder/model/tally.h"

enum kl_owner_value {
    KL_OWNER_RANK_BYTES, /* what the lines are ranked by */
    KL_OWNER_BYTES,
    KL_OWNER_BLOCKS,
    KL_OWNER_SUMMED_AGE_NS,
};

/* Ranked by the bytes that they held. */
struct kl_lines kl_owners_at(const struct kl_moment *moment, struct kl_sites *sites);

/* The lines with blocks in split segments, ranked by the free bytes that they strand there. */
struct kl_lines kl_pinners_at(const struct kl_moment *moment, struct kl_sites *sites);

#endif

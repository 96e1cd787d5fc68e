/* Where the driver would put a segment. Before 2.12 that breaks ties between free blocks.
 *
 * While a replay agrees with its recording, the recorded address is used. After that each segment
 * goes in the first gap, counting from the end that the recording's driver counted from. */
#ifndef KL_REPLAY_PLACEMENT_H
#define KL_REPLAY_PLACEMENT_H

#include <stdbool.h>
#include <stdint.h>

#include "decoder/base/memory.h"

struct kl_extent {
    uint64_t address;
    uint64_t bytes;
};

struct kl_placement {
    bool descends;
    uint64_t anchor;                  /* the lowest address, or the highest */
    KL_LIST(struct kl_extent) offers; /* what the recording got for the next allocation */
    size_t offers_taken;
    uint64_t ranges_made;
    KL_LIST(struct kl_extent) taken; /* by address */
};

/* The extent has no bytes if no offer is left. */
static inline struct kl_extent kl_take_offer(struct kl_placement *placement)
{
    return placement->offers_taken < placement->offers.count
               ? placement->offers.item[placement->offers_taken++]
               : (struct kl_extent){0};
}

static inline void kl_drop_offers(struct kl_placement *placement)
{
    placement->offers.count = placement->offers_taken = 0;
}

uint64_t kl_place_segment(struct kl_placement *placement, uint64_t bytes);
void kl_occupy(struct kl_placement *placement, struct kl_extent extent);
void kl_vacate(struct kl_placement *placement, uint64_t address);

/* A temporary address for an expandable range, which takes the recorded one when it is first
 * mapped. */
uint64_t kl_place_range(struct kl_placement *placement);

#endif

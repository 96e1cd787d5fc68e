#include "decoder/replay/placement.h"

#include <string.h>

/* Beyond any recorded address, and further apart than a range is long. */
#define FIRST_RANGE ((uint64_t)1 << 60)
#define RANGE_SPACING ((uint64_t)1 << 42)

static size_t place_of(const struct kl_placement *placement, uint64_t address)
{
    size_t low = 0;
    for (size_t high = placement->taken.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (placement->taken.item[middle].address < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void kl_occupy(struct kl_placement *placement, struct kl_extent extent)
{
    size_t place = place_of(placement, extent.address);
    (void)KL_PUSH(&placement->taken);
    struct kl_extent *at = &placement->taken.item[place];
    memmove(at + 1, at, (placement->taken.count - 1 - place) * sizeof *at);
    *at = extent;
}

void kl_vacate(struct kl_placement *placement, uint64_t address)
{
    size_t place = place_of(placement, address);
    struct kl_extent *at = &placement->taken.item[place];
    memmove(at, at + 1, (--placement->taken.count - place) * sizeof *at);
}

static uint64_t lowest_gap(const struct kl_placement *placement, uint64_t bytes)
{
    uint64_t start = placement->anchor;
    for (size_t index = 0; index < placement->taken.count; index++) {
        const struct kl_extent *taken = &placement->taken.item[index];
        if (taken->address >= start + bytes)
            break;
        start = taken->address + taken->bytes > start ? taken->address + taken->bytes : start;
    }
    return start;
}

static uint64_t highest_gap(const struct kl_placement *placement, uint64_t bytes)
{
    uint64_t end = placement->anchor;
    for (size_t index = placement->taken.count; index--;) {
        const struct kl_extent *taken = &placement->taken.item[index];
        if (taken->address + taken->bytes + bytes <= end)
            break;
        end = taken->address < end ? taken->address : end;
    }
    return end - bytes;
}

uint64_t kl_place_segment(struct kl_placement *placement, uint64_t bytes)
{
    struct kl_extent extent = kl_take_offer(placement);
    if (extent.bytes != bytes)
        extent = (struct kl_extent){
            (placement->descends ? highest_gap : lowest_gap)(placement, bytes), bytes};
    kl_occupy(placement, extent);
    return extent.address;
}

uint64_t kl_place_range(struct kl_placement *placement)
{
    return FIRST_RANGE + placement->ranges_made++ * RANGE_SPACING;
}

#include "decoder/model/memory/address_kinds.h"

#include <string.h>

enum {
    MAX_RANGES = 1 << 17 /* as many as a recorder follows */
};

/* How many start at or below the address. */
static size_t count_up_to(const kl_addresses *addresses, uint64_t address)
{
    size_t low = 0;
    for (size_t high = addresses->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (addresses->item[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void kl_addresses_apply(kl_addresses *addresses, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    unsigned space = record->op;
    uint64_t start = record->field[KL_ADDRESS];
    uint64_t bytes = record->field[KL_BYTES];
    if (space == KL_SPACE_PHYSICAL || space >= KL_SPACE_HOST_PHYSICAL || !start)
        return;
    size_t first = count_up_to(addresses, start - 1);
    size_t end = first;
    while (end < addresses->count && addresses->item[end].start - start < (bytes ? bytes : 1))
        end++;
    size_t added = record->kind == KL_DRIVER_ALLOC && addresses->count < MAX_RANGES;
    addresses->item = kl_grow(addresses->item, &addresses->capacity, addresses->count + 1,
                              sizeof *addresses->item);
    memmove(addresses->item + first + added, addresses->item + end,
            (addresses->count - end) * sizeof *addresses->item);
    addresses->count = addresses->count + added - (end - first);
    if (added)
        addresses->item[first] = (struct kl_address_range){
            start, bytes, event->ns, space == KL_SPACE_PINNED || space == KL_SPACE_REGISTERED,
            space == KL_SPACE_MAPPING};
}

const struct kl_address_range *kl_address_range_of(const kl_addresses *addresses, uint64_t address)
{
    size_t count = count_up_to(addresses, address);
    const struct kl_address_range *range = count ? &addresses->item[count - 1] : NULL;
    return range && address - range->start < range->bytes ? range : NULL;
}

/* If neither end is known to be GPU memory, both may be GPU memory that has no record, such as a
 * graph's. */
void kl_addresses_classify(const kl_addresses *addresses, struct kl_record *copy)
{
    const struct kl_address_range *source =
        kl_address_range_of(addresses, copy->field[KL_COPY_SOURCE]);
    const struct kl_address_range *target = kl_address_range_of(addresses, copy->field[KL_ADDRESS]);
    bool from_device = source && !source->is_pinned;
    bool to_device = target && !target->is_pinned;
    if (copy->op == KL_COPY_UNIFIED)
        copy->op = from_device == to_device ? KL_COPY_ON_DEVICE
                                            : (to_device ? KL_COPY_TO_DEVICE : KL_COPY_TO_HOST);
    if ((copy->op == KL_COPY_TO_DEVICE && !source) || (copy->op == KL_COPY_TO_HOST && !target))
        copy->flags |= KL_PAGEABLE;
}

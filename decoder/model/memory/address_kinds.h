/* Which memory an address is in, so that a copy's direction and kind can be told. */
#ifndef KL_MODEL_MEMORY_ADDRESS_KINDS_H
#define KL_MODEL_MEMORY_ADDRESS_KINDS_H

#include "decoder/read/trace.h"

struct kl_address_range {
    uint64_t start;
    uint64_t bytes;
    int64_t born_ns;
    bool is_pinned;  /* else it is GPU memory */
    bool is_mapping; /* and so perhaps only part of an array */
};

/* In address order. A zeroed one is empty. */
typedef KL_LIST(struct kl_address_range) kl_addresses;

/* Takes driver allocations and frees that ran. */
void kl_addresses_apply(kl_addresses *addresses, const struct kl_event *event);

/* NULL if the address is in no range. */
const struct kl_address_range *kl_address_range_of(const kl_addresses *addresses, uint64_t address);

/* Gives a copy its direction, and KL_PAGEABLE if its CPU side is not pinned memory. */
void kl_addresses_classify(const kl_addresses *addresses, struct kl_record *copy);

#endif

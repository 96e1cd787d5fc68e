/* When driver memory begins and ends. Keyframes and the decoder must agree on it. */
#ifndef KL_FORMAT_LIFETIME_H
#define KL_FORMAT_LIFETIME_H

#include "libkernalin/format/record.h"

/* A free names an address, not the call that made it, so spaces that share a free share a domain.
 */
enum kl_domain {
    KL_DOMAIN_DEVICE,
    KL_DOMAIN_HOST,
    KL_DOMAIN_HANDLE,
    KL_DOMAIN_MAPPING,
    KL_DOMAIN_ARRAY,
    KL_DOMAINS,
};

static inline enum kl_domain kl_space_domain(unsigned space)
{
    switch (space) {
    case KL_SPACE_PINNED:
    case KL_SPACE_REGISTERED:
        return KL_DOMAIN_HOST;
    case KL_SPACE_PHYSICAL:
    case KL_SPACE_HOST_PHYSICAL:
        return KL_DOMAIN_HANDLE;
    case KL_SPACE_MAPPING:
        return KL_DOMAIN_MAPPING;
    case KL_SPACE_ARRAY:
        return KL_DOMAIN_ARRAY;
    default:
        return KL_DOMAIN_DEVICE;
    }
}

/* A free takes its number before the call and an allocation after. So when another thread is given
 * the address before the free has returned, the numbers still tell which allocation it ended. */
static inline bool kl_free_ends(const struct kl_record *release, uint32_t alloc_sequence)
{
    return (int32_t)(release->sequence - alloc_sequence) > 0;
}

/* Whether the end of a context takes an allocation with it. Pools and handles outlive contexts. */
static inline bool kl_context_end_frees(const struct kl_record *end, unsigned space,
                                        unsigned device, uint64_t owner)
{
    enum kl_domain domain = kl_space_domain(space);
    if (space == KL_SPACE_STREAM_ORDERED || domain == KL_DOMAIN_HANDLE ||
        domain == KL_DOMAIN_MAPPING)
        return false;
    if (end->op == KL_CONTEXT_RESET)
        return device == end->device;
    return end->op == KL_CONTEXT_DESTROY && owner == end->field[KL_VALUE];
}

#endif

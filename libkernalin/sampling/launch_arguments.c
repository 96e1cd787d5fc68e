#include "libkernalin/sampling/launch_arguments.h"

#include "libkernalin/sampling/driver_calls.h"

#define LOWEST_ADDRESS (1ULL << 32)
#define HIGHEST_ADDRESS (1ULL << 57)

enum {
    INVALID_VALUE = 1,
    MEMORY_TYPE = 2, /* a pointer's attribute */
    ON_DEVICE = 2,
    EXTRA_BUFFER = 1,
    EXTRA_BYTES = 2,
    MAX_PARAMETER_BYTES = 32 << 10,
};

struct found {
    uint64_t *address;
    size_t count;
    bool is_whole;
};

static void take_word(struct found *found, uint64_t word)
{
    unsigned type = 0;
    if (word < LOWEST_ADDRESS || word >= HIGHEST_ADDRESS)
        return;
    for (size_t index = 0; index < found->count; index++) {
        if (found->address[index] == word)
            return;
    }
    if (kl_driver()->pointer_attribute(&type, MEMORY_TYPE, word) != 0 || type != ON_DEVICE)
        return;
    found->is_whole = found->count < KL_MAX_ADDRESSES - 1;
    if (found->is_whole)
        found->address[found->count++] = word;
}

static void scan(struct found *found, const uint8_t *data, size_t bytes)
{
    found->is_whole &= data && bytes <= MAX_PARAMETER_BYTES;
    for (size_t at = 0; found->is_whole && at + sizeof(uint64_t) <= bytes; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, data + at, sizeof word);
        take_word(found, word);
    }
}

static void scan_extra(struct found *found, void *const *extra)
{
    const uint8_t *buffer = NULL;
    const size_t *bytes = NULL;
    for (; *extra; extra += 2) {
        buffer = (uintptr_t)extra[0] == EXTRA_BUFFER ? extra[1] : buffer;
        bytes = (uintptr_t)extra[0] == EXTRA_BYTES ? extra[1] : bytes;
    }
    scan(found, buffer, bytes ? *bytes : SIZE_MAX);
}

/* The driver rejects the index past the last parameter as an invalid value. */
static void scan_parameters(struct found *found, const struct kl_launch *launch)
{
    for (unsigned form = 0; form < KL_HANDLE_FORMS && kl_driver()->parameter[form]; form++) {
        size_t index = 0;
        size_t offset = 0;
        size_t bytes = 0;
        int result = 0;
        while ((result = kl_driver()->parameter[form](launch->function, index, &offset, &bytes)) ==
               0)
            scan(found, launch->parameters[index++], bytes);
        if (index && result == INVALID_VALUE)
            return;
    }
    found->is_whole = false;
}

size_t kl_launch_addresses(const struct kl_launch *launch, uint64_t addresses[KL_MAX_ADDRESSES])
{
    struct found found = {addresses, 0, kl_driver()->pointer_attribute != NULL};
    if (launch->parameters)
        scan_parameters(&found, launch);
    else if (launch->extra)
        scan_extra(&found, launch->extra);
    if (!found.is_whole || !found.count)
        addresses[found.count++] = KL_UNKNOWN;
    return found.count;
}

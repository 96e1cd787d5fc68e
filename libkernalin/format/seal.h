/* Checks on the parts of a file that change while it is written, and so can have no checksum that
 * spans two stores. Each is one word, which a kill cannot tear. */
#ifndef KL_FORMAT_SEAL_H
#define KL_FORMAT_SEAL_H

#include "libkernalin/format/file.h"

enum {
    KL_SEAL_TAG = 0xc5a3,
    KL_SEALED_BITS = 48,
    KL_OFFSET_BITS = 12,
    KL_SEALED_CHUNK_BITS = 24,
};

/* A sealed word repeats 48 bits of other fields, with a check. Any one bad byte fails the check, as
 * does a word of zeros. */
static inline uint64_t kl_seal(uint64_t value)
{
    value &= (1ULL << KL_SEALED_BITS) - 1;
    return value | (value ^ value >> 16 ^ value >> 32 ^ KL_SEAL_TAG) << KL_SEALED_BITS;
}

static inline bool kl_is_sealed(uint64_t word)
{
    return kl_seal(word) == word;
}

static inline uint64_t kl_seal_ending(uint32_t state, uint32_t exit_mark, uint32_t signal)
{
    return kl_seal((uint64_t)signal << 32 | (uint64_t)exit_mark << 16 | state);
}

static inline uint64_t kl_seal_flush(uint32_t before, uint32_t after, uint64_t chunk)
{
    return kl_seal(chunk << 2 * KL_OFFSET_BITS | after << KL_OFFSET_BITS | before);
}

/* A block's parity starts from its owner, and takes in each word that is appended. */
static inline uint64_t kl_first_parity(const struct kl_block *block)
{
    return block->serial ^ block->thread;
}

static inline uint64_t kl_add_parity(uint64_t parity, const void *bytes, size_t count)
{
    for (size_t at = 0; at < count; at += sizeof parity) {
        uint64_t word = 0;
        memcpy(&word, (const uint8_t *)bytes + at, sizeof word);
        parity ^= word;
    }
    return parity;
}

static inline uint64_t kl_seal_contents(uint32_t used, uint64_t parity)
{
    return (uint64_t)KL_SEAL_TAG << KL_SEALED_BITS | (uint64_t)used << 32 |
           (uint32_t)(parity ^ parity >> 32);
}

#endif

#ifndef TEST_UNIT_H
#define TEST_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "libkernalin/format/hash.h"

/* Seeded by its caller, so every run draws the same. */
static inline uint64_t draw(uint64_t *state)
{
    return kl_hash_mix(kl_hash_mix(0, ++*state), 0);
}

#endif

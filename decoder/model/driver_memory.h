/* The device memory that a process holds from the driver, whichever library asked for it. */
#ifndef KL_MODEL_DRIVER_MEMORY_H
#define KL_MODEL_DRIVER_MEMORY_H

#include "decoder/base/table.h"
#include "libkernalin/format/lifetime.h"

struct kl_driver_memory {
    struct kl_table live[KL_DOMAINS];
    uint64_t bytes[KL_MAX_DEVICES];
    uint64_t peak_bytes[KL_MAX_DEVICES];
    bool uses_pools[KL_MAX_DEVICES]; /* a pool holds more than is asked of it, and says not how much
                                      */
};

/* What an allocation or a free turned out to be about. */
struct kl_driver_change {
    uint64_t bytes;
    uint8_t space;
    uint8_t device;
};

void kl_driver_memory_init(struct kl_driver_memory *memory);

/* Takes allocations, frees and context records that ran. */
struct kl_driver_change kl_driver_memory_apply(struct kl_driver_memory *memory,
                                               const struct kl_record *record, bool restated);

/* Forgets what is live, and keeps the peaks. */
void kl_driver_memory_clear(struct kl_driver_memory *memory);
void kl_driver_memory_free(struct kl_driver_memory *memory);

#endif

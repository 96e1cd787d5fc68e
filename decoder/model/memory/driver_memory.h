/* The device memory that a process holds from the driver, whichever library asked for it. */
#ifndef KL_MODEL_MEMORY_DRIVER_MEMORY_H
#define KL_MODEL_MEMORY_DRIVER_MEMORY_H

#include "decoder/base/table.h"
#include "decoder/model/memory/saved_state.h"
#include "decoder/read/trace.h"
#include "libkernalin/format/lifetime.h"

struct kl_driver_memory {
    struct kl_table live[KL_DOMAINS];
    uint64_t bytes[KL_MAX_DEVICES];
    uint64_t peak_bytes[KL_MAX_DEVICES];
    uint64_t managed_bytes[KL_MAX_DEVICES]; /* part of `bytes`, and not always on the device */
    /* A driver pool holds more than is allocated from it, and does not report how much. */
    bool uses_pools[KL_MAX_DEVICES];

    /* Called once for each resident allocation: when it is freed, or claimed as a segment of
     * PyTorch's. */
    void (*on_foreign_end)(void *listener, struct kl_foreign foreign, bool was_foreign);
    void *listener[KL_MAX_DEVICES];
};

/* The size, space and device that an allocation or a free turned out to have. */
struct kl_driver_change {
    uint64_t bytes;
    uint8_t space;
    uint8_t device;
};

void kl_driver_memory_init(struct kl_driver_memory *memory);

/* Takes allocations, frees and context records that ran. */
struct kl_driver_change kl_driver_memory_apply(struct kl_driver_memory *memory,
                                               const struct kl_event *event, uint64_t work_done);

/* The memory at this range is a segment of PyTorch's cache. False if the driver has none there. */
bool kl_driver_memory_claim(struct kl_driver_memory *memory, uint64_t address, uint64_t bytes,
                            bool is_mapped);

static inline bool kl_is_resident(unsigned space, unsigned device)
{
    return device < KL_MAX_DEVICES && (space == KL_SPACE_DEVICE || space == KL_SPACE_PHYSICAL ||
                                       space == KL_SPACE_STREAM_ORDERED);
}

/* Forgets what is live, and keeps the peaks. */
void kl_driver_memory_clear(struct kl_driver_memory *memory);
void kl_driver_memory_free(struct kl_driver_memory *memory);

#endif

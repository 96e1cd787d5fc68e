/* PyTorch's caching allocator. allocator.c attaches to it, events.h says how its events are
 * recorded, and settings.c records how it is configured. */
#ifndef KL_TORCH_ALLOCATOR_H
#define KL_TORCH_ALLOCATOR_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "libkernalin/format/record.h"

/* The private pool that each device's allocations now go to, or 0. */
extern _Atomic uint64_t kl_open_pool[KL_MAX_DEVICES];

/* Starts the recording if need be, and notes in the trace how the allocator is followed. With
 * kl_self.busy set. False if nothing is being recorded. */
bool kl_allocator_announce(void);

/* The same, if the allocator has been set up and recording has begun. */
void kl_allocator_announce_if_set_up(void);

/* Under a memory fraction, the allocator flushes its cache and fails without calling the driver. */
void kl_settings_require_tracker_if_limited(void);

/* Records the settings that have been parsed so far. */
void kl_settings_announce(void);

/* With kl_self.busy set, while recording. */
void kl_record_control(enum kl_control_op op, uint8_t device, uint64_t value);

/* The one that PyTorch's CUDA tensors come from, whatever its backend. NULL until it is known. */
extern _Atomic(const void *) kl_gpu_allocator;

#endif

/* PyTorch's caching allocator. allocator.c attaches to it, events.c records what it does, and
 * settings.c how it is configured. */
#ifndef KL_TORCH_ALLOCATOR_H
#define KL_TORCH_ALLOCATOR_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "libkernalin/format/record.h"

/* The front of c10's TraceEntry, the same from 2.2 on. */
struct kl_trace_entry {
    int32_t action;
    int8_t device; /* the low byte of an int in 2.2 */
    uint64_t address;
    const void *context[2];
    uint64_t stream;
    uint64_t bytes;
    uint64_t pool[2]; /* before 2.8, a timestamp and then the end of the struct */
    uint64_t time;
};

enum kl_tracker_state {
    KL_TRACKER_ABSENT,
    KL_TRACKER_ATTACHED,
    KL_TRACKER_FAILED,   /* the tracker failed a check, and its events are ignored */
    KL_TRACKER_TOO_LATE, /* reported events came first; the two cannot be mixed */
};

extern _Atomic int kl_tracker_state;

/* The private pool that each device's allocations now go to, or 0. */
extern _Atomic uint64_t kl_open_pool[KL_MAX_DEVICES];

/* The tracker itself. PyTorch calls it with that device's lock held. */
void kl_track(const void *closure, const struct kl_trace_entry *entry);

/* Starts the recording if need be, and notes in the trace how the allocator is followed. With
 * kl_self.busy set. False if nothing is being recorded. */
bool kl_allocator_announce(void);

/* The same, if the allocator has been set up and recording has begun. */
void kl_allocator_announce_if_set_up(void);

/* Records the settings that have been parsed so far. */
void kl_settings_announce(void);

/* With kl_self.busy set, while recording. */
void kl_record_control(enum kl_control_op op, uint8_t device, uint64_t value);

#endif

/* The caching allocator's events. They come two ways, both under PyTorch's lock for that device:
 * from the tracker (events.c), and then from the reports meant for PyTorch's profiler (reports.c).
 *
 * A report gives a tracked allocation its block size, and cross-checks the tracker. While the
 * tracker is paused, a report and the call to allocate() give all that it would have. Where there
 * is no tracker, the reports are the only events. */
#ifndef KL_TORCH_EVENTS_H
#define KL_TORCH_EVENTS_H

#include "injector/torch/live_tensors.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/python_gc.h"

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

struct kl_allocator_event {
    uint8_t op;
    uint32_t stack;
    uint64_t ticks;
    uint64_t field[KL_ALLOCATOR_FIELDS];
};

/* Guarded by PyTorch's lock. */
struct kl_torch_device {
    _Alignas(64) uint32_t untracked_in; /* the session generation, if the next report is all there
                                           is of its event; else 0 */
    uint32_t sequence;
    uint64_t ticks;
    uint64_t reserved_bytes;
    int64_t stream_id; /* PyTorch's, of the latest allocation */
    uint64_t stream;
    uint32_t generation;
    uint8_t index;
    bool can_pause;       /* the tracker has agreed with all that would stand in for it */
    bool is_only_tracked; /* it will not be paused again, so `live` is no longer kept */
    bool has_unreported;  /* an allocation waits here for its block size */
    bool never_reports;
    uint64_t most_reserved_bytes;
    struct kl_allocator_event unreported;
    struct kl_live_tensors live;
};

extern struct kl_torch_device kl_torch_devices[KL_MAX_DEVICES];

/* The tracker itself. */
void kl_track(const void *closure, const struct kl_trace_entry *entry);

/* The rest are called with kl_self.busy set. */

/* Ignores the allocator from here on, and says why. */
void kl_allocator_give_up(const char *why);

/* Starts the recording of a device if need be. False if its events are not recorded. */
bool kl_torch_device_is_recorded(struct kl_torch_device *device, bool allocates);

/* Stages an allocation that has its block size, and notes the tensor. */
void kl_stage_allocation(struct kl_torch_device *device, const struct kl_allocator_event *event);

static inline __attribute__((always_inline)) void
kl_stage_allocator_event(struct kl_torch_device *device, const struct kl_allocator_event *event,
                         unsigned field_count)
{
    unsigned has_second = event->op == KL_STAGED_FREE;
    uint32_t sequence = device->sequence + 1;
    device->sequence = sequence + has_second;
    struct kl_record *record = kl_stage_reserve(KL_LOSS_ALLOCATOR, field_count);
    if (__builtin_expect(!record, 0))
        return;
    bool is_collected = (has_second || event->op == KL_TENSOR_FREE_REQUESTED) && kl_is_collecting();
    /* Later than the device's last event whatever the cores' clocks say: see merge.h. */
    uint64_t ticks =
        kl_stage_ticks(event->ticks > device->ticks ? event->ticks : device->ticks + 1);
    device->ticks = kl_self.last_ticks = ticks + has_second;
    const uint64_t head[KL_WORD_OF(field)] = {
        [KL_WORD_OF(kind)] = KL_IN_WORD(kind, KL_ALLOCATOR) | KL_IN_WORD(op, event->op) |
                             KL_IN_WORD(flags, is_collected ? KL_COLLECTED : 0) |
                             KL_IN_WORD(field_count, field_count) |
                             KL_IN_WORD(device, device->index),
        [KL_WORD_OF(ticks)] = ticks,
        [KL_WORD_OF(stack)] = KL_IN_WORD(stack, event->stack) | KL_IN_WORD(sequence, sequence),
    };
    uint64_t parity = 0;
#pragma GCC unroll 16
    for (size_t index = 0; index < KL_WORD_OF(field) + field_count; index++) {
        uint64_t word =
            index < KL_WORD_OF(field) ? head[index] : event->field[index - KL_WORD_OF(field)];
        ((uint64_t *)record)[index] = word;
        parity ^= word;
    }
    kl_stage_publish(record, kl_record_bytes(field_count), parity);
}

#endif

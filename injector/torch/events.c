/* The caching allocator's events. They come two ways, both under PyTorch's lock for that device:
 * from the tracker, and from the reports meant for PyTorch's profiler. With a tracker, the reports
 * add the block size and cross-check the tracker; without one, the reports are the only events. */
#include <limits.h>

#include "injector/cuda/capture.h"
#include "injector/torch/allocator.h"
#include "injector/torch/interpose.h"
#include "libkernalin/clock.h"
#include "libkernalin/cost.h"
#include "libkernalin/host.h"
#include "libkernalin/hot.h"
#include "libkernalin/ring/file.h"
#include "libkernalin/ring/staging.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/stacks/python_gc.h"
#include "libkernalin/stacks/site.h"

enum {
    DEVICE_TYPE_CUDA = 1,
    BLOCK_ALIGNMENT = 256, /* 512 as a rule; some rounding settings halve it */
    MAX_ACTION = 31,
    RECENT_TICKS = 1 << 20,
};

struct event {
    uint8_t op;
    uint32_t stack;
    uint64_t ticks;
    uint64_t field[KL_ALLOCATOR_FIELDS];
};

/* Guarded by PyTorch's lock. */
struct device {
    _Alignas(64) uint32_t generation;
    uint32_t sequence;
    uint64_t ticks;
    uint64_t reserved_bytes;

    bool has_unreported; /* an allocation waits here for its block size */
    bool never_reports;
    struct event unreported;
};

static struct device devices[KL_MAX_DEVICES];

#define WORD_OF(member) (offsetof(struct kl_record, member) / sizeof(uint64_t))
#define IN_WORD(member, value) \
    ((uint64_t)(value) << offsetof(struct kl_record, member) % sizeof(uint64_t) * CHAR_BIT)

/* The record is built from whole words, in registers. Writing it member by member and reading it
 * back for its parity would stall the CPU for as long as all the rest takes. */
static inline __attribute__((always_inline)) void
stage(struct device *device, const struct event *event, unsigned field_count)
{
    device->sequence++;
    struct kl_record *record = kl_stage_reserve(KL_LOSS_ALLOCATOR, field_count);
    if (!record)
        return;
    bool is_collected = event->op == KL_TENSOR_FREE_REQUESTED && kl_is_collecting();
    /* Later than the device's last event whatever the cores' clocks say: see merge.h. */
    device->ticks = kl_stage_ticks(event->ticks > device->ticks ? event->ticks : device->ticks + 1);
    const uint64_t head[WORD_OF(field)] = {
        [WORD_OF(kind)] = IN_WORD(kind, KL_ALLOCATOR) | IN_WORD(op, event->op) |
                          IN_WORD(flags, is_collected ? KL_COLLECTED : 0) |
                          IN_WORD(field_count, field_count) | IN_WORD(device, device - devices),
        [WORD_OF(ticks)] = device->ticks,
        [WORD_OF(stack)] = IN_WORD(stack, event->stack) | IN_WORD(sequence, device->sequence),
    };
    uint64_t parity = 0;
#pragma GCC unroll 16
    for (size_t index = 0; index < WORD_OF(field) + field_count; index++) {
        uint64_t word = index < WORD_OF(field) ? head[index] : event->field[index - WORD_OF(field)];
        ((uint64_t *)record)[index] = word;
        parity ^= word;
    }
    kl_stage_publish(record, kl_record_bytes(field_count), parity);
}

static __attribute__((cold, noinline)) void disable_tracker(const char *why)
{
    if (atomic_exchange(&kl_tracker_state, KL_TRACKER_FAILED) == KL_TRACKER_FAILED)
        return;
    kl_say("PyTorch's allocator events are no longer recorded: %s", why);
    kl_state_fact(KL_FACT_NOTE, why);
    kl_file_count_loss(KL_LOSS_ALLOCATOR);
}

/* A forked child that only frees its parent's tensors is not using CUDA. A child that goes on to
 * allocate has an allocator whose earlier events are not in its trace, which counts as a loss. */
static __attribute__((cold, noinline)) bool start_device(struct device *device, bool allocates)
{
    if (!allocates && kl_session() != KL_SESSION_RECORDING)
        return false;
    if (!kl_allocator_announce())
        return false;
    if (device->sequence)
        kl_file_count_loss(KL_LOSS_ALLOCATOR);
    device->generation = kl_session_generation;
    device->sequence = 0;
    return true;
}

static inline bool is_current(const struct device *device)
{
    return kl_session() == KL_SESSION_RECORDING && device->generation == kl_session_generation;
}

static inline bool is_recorded(struct device *device, bool allocates)
{
    return is_current(device) || start_device(device, allocates);
}

/* A pool id is small, and the timestamp that older releases keep there never is. */
static inline bool has_pool(const struct kl_trace_entry *entry)
{
    return entry->pool[0] <= UINT32_MAX;
}

static uint64_t pool_of(const struct kl_trace_entry *entry)
{
    if (has_pool(entry))
        return kl_pack_pool(entry->pool[0], entry->pool[1]);
    uint64_t open = kl_open_pool[(uint8_t)entry->device % KL_MAX_DEVICES];
    if (kl_stream_began_capture(entry->stream))
        return open ? open : KL_UNNAMED_POOL;
    return kl_capture_is_open() ? 0 : open;
}

/* PyTorch has just read the TSC for this entry, and reading it again would be a tenth of our cost.
 * PyTorch's value is used only if it closely follows our own last one, which also proves that it is
 * a TSC reading. */
static inline uint64_t ticks_of(const struct kl_trace_entry *entry)
{
    uint64_t theirs = has_pool(entry) ? entry->time : entry->pool[0];
    return kl_clock_uses_tsc && theirs - kl_self.last_ticks < RECENT_TICKS ? theirs : kl_ticks();
}

static __attribute__((cold, noinline)) void
track_rare(struct device *device, const struct kl_trace_entry *entry, struct event *event)
{
    event->stack = kl_site_or_native();
    event->field[KL_POOL] = pool_of(entry);
    if (event->op == KL_SEGMENT_ALLOC || event->op == KL_SEGMENT_MAP)
        device->reserved_bytes += entry->bytes;
    if (event->op == KL_SEGMENT_FREE || event->op == KL_SEGMENT_UNMAP)
        device->reserved_bytes -= entry->bytes;
    if (event->op == KL_SEGMENT_MAP && kl_self.physical_bytes &&
        entry->bytes % kl_self.physical_bytes == 0)
        event->field[KL_PAGE_BYTES] = kl_self.physical_bytes;
    if (event->op == KL_ALLOCATOR_OOM) {
        event->field[KL_DEVICE_FREE_BYTES] = entry->address;
        event->field[KL_ADDRESS] = 0;
    }
    stage(device, event, KL_ALLOCATOR_FIELDS);
}

static void track(struct device *device, const struct kl_trace_entry *entry)
{
    if (device->has_unreported) {
        device->has_unreported = false;
        device->never_reports = true;
        stage(device, &device->unreported, KL_ALLOCATOR_FIELDS);
    }
    /* Built in place, since an allocation waits there for its report, and copying fresh stores
     * would stall. */
    struct event *event = &device->unreported;
    *event = (struct event){
        .op = (uint8_t)entry->action,
        .ticks = ticks_of(entry),
        .field = {entry->stream, entry->address, entry->bytes},
    };

    switch (event->op) {
    case KL_TENSOR_ALLOC:
        event->stack = kl_site_of_tensor(entry->bytes);
        event->field[KL_POOL] = pool_of(entry);
        device->has_unreported = !device->never_reports;
        if (device->never_reports)
            stage(device, event, KL_ALLOCATOR_FIELDS);
        break;
    case KL_TENSOR_FREE_REQUESTED:
    case KL_TENSOR_FREE_COMPLETED:
        /* No stack: a free can come from a frame that is being torn down. */
        stage(device, event, KL_RANGE_FIELDS);
        break;
    default:
        track_rare(device, entry, event);
    }
}

KL_HOT_CODE static __attribute__((noinline)) void track_any(const struct kl_trace_entry *entry)
{
    int saved_errno = 0;
    if (!kl_enter(&saved_errno)) {
        if (kl_session() == KL_SESSION_RECORDING)
            kl_file_count_loss(KL_LOSS_ALLOCATOR);
        return;
    }
    uint32_t action = (uint32_t)entry->action;
    bool plausible = action <= MAX_ACTION && (uint8_t)entry->device < KL_MAX_DEVICES &&
                     (action > KL_SEGMENT_UNMAP || entry->address % BLOCK_ALIGNMENT == 0);
    bool allocates =
        action == KL_TENSOR_ALLOC || action == KL_SEGMENT_ALLOC || action == KL_SEGMENT_MAP;
    if (!plausible && kl_allocator_announce())
        disable_tracker("an allocator event was not laid out as expected");
    else if (plausible && is_recorded(&devices[entry->device], allocates))
        track(&devices[entry->device], entry);
    kl_leave(saved_errno);
}

/* Two events in three are frees. With room in the block they need no call at all, not even for
 * errno, which matters because the host has pushed our code out of the CPU's caches. */
static inline bool track_plain_free(const struct kl_trace_entry *entry)
{
    struct device *device = &devices[(uint8_t)entry->device % KL_MAX_DEVICES];
    if ((entry->action != KL_TENSOR_FREE_REQUESTED && entry->action != KL_TENSOR_FREE_COMPLETED) ||
        (uint8_t)entry->device >= KL_MAX_DEVICES || entry->address % BLOCK_ALIGNMENT ||
        kl_self.busy || device->has_unreported || !is_current(device) ||
        !kl_stage_has_room(KL_LOSS_ALLOCATOR, KL_RANGE_FIELDS))
        return false;
    kl_self.busy = true;
    stage(device,
          &(struct event){.op = (uint8_t)entry->action,
                          .ticks = ticks_of(entry),
                          .field = {entry->stream, entry->address, entry->bytes}},
          KL_RANGE_FIELDS);
    kl_self.busy = false;
    return true;
}

KL_HOT_CODE void kl_track(const void *closure, const struct kl_trace_entry *entry)
{
    (void)closure;
    if (atomic_load_explicit(&kl_tracker_state, memory_order_relaxed) != KL_TRACKER_ATTACHED)
        return;
    kl_meter_begin(KL_COST_MEMORY);
    if (!track_plain_free(entry))
        track_any(entry);
    kl_meter_end();
}

KL_HOT_CODE static void confirm(struct device *device, uint64_t address, uint64_t block_bytes,
                                uint64_t reserved_bytes)
{
    struct event *event = &device->unreported;
    device->has_unreported = false;
    if (address != event->field[KL_ADDRESS] || block_bytes < event->field[KL_BYTES]) {
        disable_tracker("the allocator's tracker and its profiler reports named different blocks");
    } else if (reserved_bytes != device->reserved_bytes) {
        disable_tracker("the recorded segments did not add up to the allocator's own total");
    } else {
        event->field[KL_BLOCK_BYTES] = block_bytes;
        stage(device, event, KL_ALLOCATOR_FIELDS);
    }
}

static __attribute__((noinline)) void record_report(struct device *device, enum kl_allocator_op op,
                                                    uint64_t address, uint64_t bytes,
                                                    uint64_t reserved_bytes)
{
    int absent = KL_TRACKER_ABSENT;
    atomic_compare_exchange_strong(&kl_tracker_state, &absent, KL_TRACKER_TOO_LATE);
    if (!is_recorded(device, op != KL_REPORTED_FREE))
        return;
    struct event event = {
        .op = op,
        .ticks = kl_ticks(),
        .stack = op == KL_REPORTED_FREE ? 0 : kl_site_of_tensor(bytes),
        .field = {[KL_ADDRESS] = address, [KL_TOTAL_RESERVED] = reserved_bytes},
    };
    event.field[op == KL_REPORTED_OOM ? KL_BYTES : KL_BLOCK_BYTES] = bytes;
    stage(device, &event, KL_ALLOCATOR_FIELDS);
}

/* A c10::Device is two bytes: the type, then the index. */
static inline void report(uint16_t where, enum kl_allocator_op op, uint64_t address, uint64_t bytes,
                          uint64_t reserved_bytes)
{
    if ((uint8_t)where != DEVICE_TYPE_CUDA || where >> 8 >= KL_MAX_DEVICES)
        return;
    struct device *device = &devices[where >> 8];
    int state = atomic_load_explicit(&kl_tracker_state, memory_order_relaxed);
    bool alone = state == KL_TRACKER_ABSENT || state == KL_TRACKER_TOO_LATE;
    bool awaited =
        state == KL_TRACKER_ATTACHED && op == KL_REPORTED_ALLOC && device->has_unreported;
    int saved_errno = 0;
    if (!(alone || awaited) || !kl_enter(&saved_errno))
        return;
    kl_meter_begin(KL_COST_MEMORY);
    if (alone)
        record_report(device, op, address, bytes, reserved_bytes);
    else
        confirm(device, address, bytes, reserved_bytes);
    kl_meter_end();
    kl_leave(saved_errno);
}

KL_INTERPOSE("libc10.so", "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", void,
             report_usage,
             (void *block, int64_t change, size_t allocated, size_t reserved, uint16_t where))
{
    if (change > 0)
        report(where, KL_REPORTED_ALLOC, (uintptr_t)block, (uint64_t)change, reserved);
    else
        report(where, KL_REPORTED_FREE, (uintptr_t)block, -(uint64_t)change, reserved);
    KL_ORIGINAL(report_usage)(block, change, allocated, reserved, where);
}

KL_INTERPOSE("libc10.so", "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE", void, report_oom,
             (int64_t bytes, size_t allocated, size_t reserved, uint16_t where))
{
    report(where, KL_REPORTED_OOM, 0, (uint64_t)bytes, reserved);
    KL_ORIGINAL(report_oom)(bytes, allocated, reserved, where);
}

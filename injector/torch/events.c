/* The tracker's events. */
#include "injector/torch/events.h"

#include "injector/cuda/capture.h"
#include "injector/torch/allocator.h"
#include "injector/torch/streams.h"
#include "injector/torch/tracker.h"
#include "libkernalin/clock.h"
#include "libkernalin/cost.h"
#include "libkernalin/host.h"
#include "libkernalin/ring/file.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/stacks/site.h"
#include "libkernalin/window.h"

enum {
    BLOCK_ALIGNMENT = 256, /* 512 as a rule; some rounding settings halve it */
    MAX_ACTION = 31,
    RECENT_TICKS = 1 << 20,
};

struct kl_torch_device kl_torch_devices[KL_MAX_DEVICES];

__attribute__((cold, noinline)) void kl_allocator_give_up(const char *why)
{
    kl_tracker_require_for_good();
    if (atomic_exchange(&kl_tracker_state, KL_TRACKER_FAILED) == KL_TRACKER_FAILED)
        return;
    kl_say("PyTorch's allocator events are no longer recorded: %s", why);
    kl_state_fact(KL_FACT_NOTE, why);
    kl_file_count_loss(KL_LOSS_ALLOCATOR);
}

/* A forked child that only frees its parent's tensors is not using CUDA. A child that goes on to
 * allocate has an allocator whose earlier events are not in its trace, which counts as a loss. */
static __attribute__((cold, noinline)) bool start_device(struct kl_torch_device *device,
                                                         bool allocates)
{
    if (!allocates && kl_session() != KL_SESSION_RECORDING)
        return false;
    if (!kl_allocator_announce())
        return false;
    if (device->sequence)
        kl_file_count_loss(KL_LOSS_ALLOCATOR);
    device->generation = kl_session_generation;
    device->index = (uint8_t)(device - kl_torch_devices);
    device->sequence = 0;
    return true;
}

static inline bool is_current(const struct kl_torch_device *device)
{
    return kl_session() == KL_SESSION_RECORDING && device->generation == kl_session_generation;
}

bool kl_torch_device_is_recorded(struct kl_torch_device *device, bool allocates)
{
    return is_current(device) || start_device(device, allocates);
}

void kl_stage_allocation(struct kl_torch_device *device, const struct kl_allocator_event *event)
{
    struct kl_tensor tensor = {event->field[KL_ADDRESS], event->field[KL_BYTES],
                               event->field[KL_STREAM]};
    if (!device->is_only_tracked && !kl_live_tensors_add(&device->live, tensor))
        kl_tracker_require_for_good();
    kl_stage_allocator_event(device, event, KL_ALLOCATOR_FIELDS);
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

/* On x86-64 PyTorch has just read the TSC for this entry, and reading it again would be a tenth of
 * our cost. PyTorch's value is used only if it closely follows our own last one, which also proves
 * that it is a TSC reading. */
static inline uint64_t ticks_of(const struct kl_trace_entry *entry)
{
#ifdef __aarch64__
    (void)entry;
    return kl_ticks();
#else
    uint64_t theirs = has_pool(entry) ? entry->time : entry->pool[0];
    bool is_recent = kl_clock_uses_counter && theirs - kl_self.last_ticks < RECENT_TICKS;
    return is_recent ? theirs : kl_ticks();
#endif
}

static __attribute__((cold, noinline)) void track_rare(struct kl_torch_device *device,
                                                       const struct kl_trace_entry *entry,
                                                       struct kl_allocator_event *event)
{
    event->stack = kl_site_or_native();
    event->field[KL_POOL] = pool_of(entry);
    if (event->op == KL_SEGMENT_ALLOC || event->op == KL_SEGMENT_MAP)
        device->reserved_bytes += entry->bytes;
    if (device->reserved_bytes > device->most_reserved_bytes) {
        device->most_reserved_bytes = device->reserved_bytes;
        kl_window_request();
    }
    if (event->op == KL_SEGMENT_FREE || event->op == KL_SEGMENT_UNMAP)
        device->reserved_bytes -= entry->bytes;
    if (event->op == KL_SEGMENT_MAP && kl_self.physical_bytes &&
        entry->bytes % kl_self.physical_bytes == 0)
        event->field[KL_PAGE_BYTES] = kl_self.physical_bytes;
    if (event->op == KL_ALLOCATOR_OOM) {
        event->field[KL_DEVICE_FREE_BYTES] = entry->address;
        event->field[KL_ADDRESS] = 0;
    }
    kl_stage_allocator_event(device, event, KL_ALLOCATOR_FIELDS);
}

/* Pausing rests on three things, which the first new segment shows: that the list was found, that
 * its driver call is seen in time, and that allocate()'s wrapper sees what the tracker does. */
static void check_pausing(struct kl_torch_device *device, const void *closure,
                          const struct kl_trace_entry *entry)
{
    if (device->can_pause || !kl_self.requested_bytes ||
        kl_self.requested_bytes >= KL_TRACKED_BYTES)
        return;
    device->can_pause = kl_tracker_is_listed(device->index, closure) && kl_self.requires_tracker &&
                        entry->bytes == kl_self.requested_bytes &&
                        entry->stream == kl_torch_stream_handle(device);
    if (!device->can_pause && kl_self.requires_tracker)
        kl_tracker_require_for_good();
}

/* No stack: a free can come from a frame that is being torn down. Another thread may resume the
 * tracker between a free's request and its completion, and the tensor is then still known. */
static inline void track_free(struct kl_torch_device *device, const struct kl_trace_entry *entry)
{
    struct kl_allocator_event event = {
        .op = (uint8_t)entry->action,
        .ticks = ticks_of(entry),
        .field = {entry->stream, entry->address, entry->bytes},
    };
    if (!device->is_only_tracked && kl_live_tensors_take(&device->live, entry->address).address &&
        event.op == KL_TENSOR_FREE_COMPLETED)
        event.op = KL_STAGED_FREE;
    kl_stage_allocator_event(device, &event, KL_RANGE_FIELDS);
}

static inline bool is_free(const struct kl_trace_entry *entry)
{
    return entry->action == KL_TENSOR_FREE_REQUESTED || entry->action == KL_TENSOR_FREE_COMPLETED;
}

static void track(struct kl_torch_device *device, const void *closure,
                  const struct kl_trace_entry *entry)
{
    if (device->has_unreported) {
        device->has_unreported = false;
        device->never_reports = true;
        device->is_only_tracked = true;
        kl_tracker_require_for_good();
        kl_stage_allocation(device, &device->unreported);
    }
    if (is_free(entry)) {
        track_free(device, entry);
        return;
    }
    /* Built in place, since an allocation waits there for its report, and copying fresh stores
     * would stall. */
    struct kl_allocator_event *event = &device->unreported;
    *event = (struct kl_allocator_event){
        .op = (uint8_t)entry->action,
        .ticks = ticks_of(entry),
        .field = {entry->stream, entry->address, entry->bytes},
    };
    if (event->op != KL_TENSOR_ALLOC) {
        track_rare(device, entry, event);
        return;
    }
    check_pausing(device, closure, entry);
    event->stack = kl_site_of_tensor(entry->bytes);
    event->field[KL_POOL] = pool_of(entry);
    device->has_unreported = !device->never_reports;
    if (device->never_reports)
        kl_stage_allocation(device, event);
}

void kl_track(const void *closure, const struct kl_trace_entry *entry)
{
    int saved_errno = 0;
    if (atomic_load_explicit(&kl_tracker_state, memory_order_relaxed) != KL_TRACKER_ATTACHED)
        return;
    struct kl_torch_device *device = &kl_torch_devices[(uint8_t)entry->device % KL_MAX_DEVICES];
    device->untracked_in = 0;
    if (!kl_enter(&saved_errno)) {
        if (kl_session() == KL_SESSION_RECORDING)
            kl_file_count_loss(KL_LOSS_ALLOCATOR);
        return;
    }
    kl_meter_begin(KL_COST_MEMORY);
    uint32_t action = (uint32_t)entry->action;
    bool plausible = action <= MAX_ACTION && (uint8_t)entry->device < KL_MAX_DEVICES &&
                     (action > KL_SEGMENT_UNMAP || entry->address % BLOCK_ALIGNMENT == 0);
    bool allocates =
        action == KL_TENSOR_ALLOC || action == KL_SEGMENT_ALLOC || action == KL_SEGMENT_MAP;
    if (!plausible && kl_allocator_announce())
        kl_allocator_give_up("an allocator event was not laid out as expected");
    else if (plausible && kl_torch_device_is_recorded(device, allocates))
        track(device, closure, entry);
    kl_meter_end();
    kl_leave(saved_errno);
}

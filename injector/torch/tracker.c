#include "injector/torch/tracker.h"

#include <stdlib.h>

#include "injector/torch/events.h"
#include "libkernalin/host.h"
#include "libkernalin/hot.h"

enum {
    MANAGE_CLONE = 2,
    /* Of the allocator, and of a device's. On aarch64 the first has 34 KiB of padded locks. */
    MOST_OBJECT_WORDS = 8192,
    SMALLEST_PAGE_BYTES = 4096,
};

/* libstdc++'s std::function and std::vector. */
struct std_function {
    const void *closure[2];
    bool (*manage)(void *target, const void *source, int operation);
    void (*invoke)(const void *closure, const struct kl_trace_entry *entry);
};

struct std_vector {
    uintptr_t begin;
    _Atomic uintptr_t end;
    uintptr_t end_of_storage;
};

struct list {
    struct std_vector *vector;
    uintptr_t tracker; /* its only element */
};

KL_HOT_DATA _Atomic int kl_tracker_state;

static struct {
    _Atomic unsigned requirements;
    _Atomic bool is_required_for_good;
    _Atomic uint64_t paused_devices; /* a bit for each that has ever been paused */
    struct list list[KL_MAX_DEVICES];
} self;

/* The closure is empty, so there is nothing to copy or destroy, and no type to tell. */
static bool manage_tracker(void *target, const void *source, int operation)
{
    (void)source;
    if (operation < MANAGE_CLONE)
        *(void **)target = NULL;
    return false;
}

void kl_tracker_attach(void *allocator, void (*attach)(void *allocator, void *tracker))
{
    struct std_function tracker = {.manage = manage_tracker, .invoke = kl_track};
    int absent = KL_TRACKER_ABSENT;
    if (atomic_compare_exchange_strong(&kl_tracker_state, &absent, KL_TRACKER_ATTACHED))
        attach(allocator, &tracker);
}

static bool is_readable_range(uintptr_t begin, uintptr_t end)
{
    return begin % sizeof(uintptr_t) == 0 && kl_is_readable((const void *)begin) &&
           kl_is_readable((const void *)(end - sizeof(uintptr_t)));
}

/* The first vector of that many bytes in an object of unknown size, from `start` on. */
static __attribute__((no_sanitize("address", "thread"))) struct std_vector *
find_vector(uintptr_t object, uintptr_t start, size_t bytes)
{
    for (uintptr_t at = start; at < object + MOST_OBJECT_WORDS * sizeof at; at += sizeof at) {
        struct std_vector *vector = (struct std_vector *)at;
        uintptr_t end = at + sizeof *vector;
        bool enters_page = at == start || (end - sizeof at) % SMALLEST_PAGE_BYTES == 0;
        if (enters_page && !is_readable_range(at, end))
            return NULL;
        if (vector->end - vector->begin == bytes && vector->end_of_storage >= vector->end &&
            is_readable_range(vector->begin, vector->end))
            return vector;
    }
    return NULL;
}

static struct list list_in(uintptr_t device)
{
    size_t bytes = sizeof(struct std_function);
    for (struct std_vector *vector = find_vector(device, device, bytes); vector;
         vector = find_vector(device, (uintptr_t)&vector->end, bytes)) {
        if (((const struct std_function *)vector->begin)->invoke == kl_track)
            return (struct list){vector, vector->begin};
    }
    return (struct list){0};
}

/* The allocator has a vector of pointers to its devices' allocators, and each of those a list. */
void kl_tracker_find_lists(const void *allocator, int device_count)
{
    uintptr_t object = (uintptr_t)allocator;
    const struct std_vector *devices =
        find_vector(object, object, (size_t)device_count * sizeof(uintptr_t));
    /* This runs before the allocator's destructor, after which no list may be touched. */
    if (!devices || atexit(kl_tracker_require_for_good) != 0)
        return;
    for (int index = 0; index < device_count && index < KL_MAX_DEVICES; index++)
        self.list[index] = list_in(((const uintptr_t *)devices->begin)[index]);
}

bool kl_tracker_is_listed(unsigned device, const void *closure)
{
    return self.list[device].tracker == (uintptr_t)closure;
}

/* Another thread may be reading the list, and finds it with the tracker or without. Nothing can be
 * adding to it, since that requires the tracker for good. */
static void set_length(unsigned device, size_t from_bytes, size_t to_bytes)
{
    const struct list *list = &self.list[device];
    uintptr_t end = list->tracker + from_bytes;
    atomic_compare_exchange_strong(&list->vector->end, &end, list->tracker + to_bytes);
}

/* A thread that required the tracker meanwhile may have found nothing to resume. It is waiting for
 * PyTorch's lock, so it is enough to look again before that is released. */
void kl_tracker_pause(unsigned device)
{
    if (atomic_load(&self.requirements))
        return;
    atomic_fetch_or(&self.paused_devices, 1ULL << device);
    set_length(device, sizeof(struct std_function), 0);
    if (atomic_load(&self.requirements))
        set_length(device, 0, sizeof(struct std_function));
}

void kl_tracker_require(void)
{
    atomic_fetch_add(&self.requirements, 1);
    if (kl_tracker_is_required_for_good())
        return;
    for (uint64_t left = atomic_load(&self.paused_devices); left; left &= left - 1)
        set_length((unsigned)__builtin_ctzll(left), 0, sizeof(struct std_function));
}

void kl_tracker_release(void)
{
    atomic_fetch_sub(&self.requirements, 1);
}

__attribute__((cold, noinline)) void kl_tracker_require_for_good(void)
{
    if (kl_tracker_is_required_for_good())
        return;
    kl_tracker_require();
    atomic_store(&self.is_required_for_good, true);
}

bool kl_tracker_is_required_for_good(void)
{
    return atomic_load(&self.is_required_for_good);
}

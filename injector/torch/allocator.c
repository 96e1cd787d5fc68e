/* Attaches the tracker to the caching allocator before its first event.
 *
 * Attaching before init() silently does nothing, and attaching at the first event is too late. So
 * the allocator gets a copy of its vtable in which init() is ours. The copy also shows us
 * requested sizes, emptyCache(), setMemoryFraction(), private pools, and whatever else needs the
 * tracker. No code or read-only page of PyTorch's is changed. */
#include "injector/torch/allocator.h"

#include <stdio.h>
#include <string.h>

#include "injector/settings/state.h"
#include "injector/torch/anomaly_mode.h"
#include "injector/torch/interpose.h"
#include "injector/torch/streams.h"
#include "injector/torch/tracker.h"
#include "injector/torch/version.h"
#include "injector/torch/vtable.h"
#include "libkernalin/host.h"
#include "libkernalin/hot.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/stacks/site.h"
#include "libkernalin/thread.h"

#define ALLOCATOR_SYMBOL "_ZN3c104cuda20CUDACachingAllocator9allocatorE"

enum {
    VTABLE_PREFIX = 2, /* the offset to the top, and the type */
    /* The releases in which every way to an event is known. In others the tracker is never paused.
     */
    OLDEST_PAUSED_RELEASE = 204,
    NEWEST_PAUSED_RELEASE = 216,
};

struct allocator {
    _Atomic(void *const *) vtable;
};

_Atomic uint64_t kl_open_pool[KL_MAX_DEVICES];
KL_HOT_DATA _Atomic(const void *) kl_gpu_allocator;

static struct {
    void *const *original;
    void *copy[VTABLE_PREFIX + KL_MAX_SLOTS];
    int slot[KL_METHODS];
    const char *why_no_tracker;
    bool is_native;
    _Atomic bool is_set_up;        /* it is known how the allocator will be followed */
    _Atomic uint32_t announced_in; /* the session generation */
} found = {.why_no_tracker = "the allocator was in use before Kernalin could attach",
           .is_native = true};

#define ORIGINAL(method, type) ((type)found.original[found.slot[method]])

#define METHOD_FOR_OBJECT(placement, name, ...) \
    KL_RETURNS_OBJECT("kl_allocator_" #name, , placement, name, __VA_ARGS__)

KL_HOT_DATA static void *original_allocate;

/* Setting the allocator up does not count as using CUDA: compile workers do that and nothing more.
 * But loading the unwinder now keeps the loader out of the first event, which comes under the
 * allocator's lock. */
static void mark_set_up(void)
{
    int saved_errno = 0;
    atomic_store(&found.is_set_up, true);
    if (!kl_enter(&saved_errno))
        return;
    kl_site_prepare();
    kl_anomaly_mode_locate();
    kl_allocator_announce_if_set_up();
    kl_leave(saved_errno);
}

static void attach(struct allocator *allocator)
{
    if (found.slot[KL_METHOD_ATTACH] != KL_NO_SLOT)
        kl_tracker_attach(allocator, ORIGINAL(KL_METHOD_ATTACH, void (*)(void *, void *)));
}

static bool can_pause_tracker(void)
{
    static const enum kl_method needed[] = {
        KL_METHOD_SET_FRACTION,  KL_METHOD_BEGIN_POOL,   KL_METHOD_END_POOL,
        KL_METHOD_ALLOCATE,      KL_METHOD_RAW_ALLOCATE, KL_METHOD_RAW_ALLOCATE_ON_STREAM,
        KL_METHOD_RECORD_STREAM, KL_METHOD_SNAPSHOT,     KL_METHOD_RESTORE_POOL,
    };
    for (size_t index = 0; index < sizeof needed / sizeof *needed; index++) {
        if (found.slot[needed[index]] == KL_NO_SLOT)
            return false;
    }
    return (found.slot[KL_METHOD_EMPTY_CACHE] != KL_NO_SLOT ||
            found.slot[KL_METHOD_EMPTY_POOL] != KL_NO_SLOT) &&
           kl_torch_release() >= OLDEST_PAUSED_RELEASE &&
           kl_torch_release() <= NEWEST_PAUSED_RELEASE && kl_torch_streams_locate();
}

static void init(struct allocator *allocator, int device_count)
{
    ORIGINAL(KL_METHOD_INIT, void (*)(void *, int))(allocator, device_count);
    if (device_count <= 0)
        return;
    int saved_errno = errno;
    bool is_first = atomic_load(&kl_tracker_state) == KL_TRACKER_ABSENT;
    attach(allocator);
    kl_settings_require_tracker_if_limited();
    if (is_first && can_pause_tracker())
        kl_tracker_find_lists(allocator, device_count);
    else if (is_first)
        kl_tracker_require_for_good();
    errno = saved_errno;
    mark_set_up();
}

/* It ends in a jump, since one more frame under PyTorch's deepest calls is one more mispredicted
 * return. The allocation's report takes the size, so none is left unless this call is nested. */
METHOD_FOR_OBJECT(KL_HOT_CODE, allocate, struct allocator *allocator, size_t bytes)
{
    if (__builtin_expect(kl_self.requested_bytes != 0, 0))
        kl_tracker_require_for_good();
    kl_self.requested_bytes = bytes;
    if (__builtin_expect(bytes >= KL_TRACKED_BYTES, 0))
        kl_tracker_require_if_allocating();
    return KL_CALL_FOR_OBJECT(allocate, original_allocate, allocator, bytes);
}

/* For a method whose arguments are integer words. It ignores those that it lacks. */
#define WORDS                                                                                    \
    void *a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g, uint64_t h, \
        uint64_t i, uint64_t j, uint64_t k
#define FORWARD(name, method) \
    KL_CALL_FOR_OBJECT(name, ORIGINAL(method, void *), a, b, c, d, e, f, g, h, i, j, k)

#define TRACKED_METHOD(name, method)            \
    METHOD_FOR_OBJECT(, name, WORDS)            \
    {                                           \
        kl_tracker_require();                   \
        void *returned = FORWARD(name, method); \
        kl_tracker_release();                   \
        return returned;                        \
    }

TRACKED_METHOD(raw_allocate, KL_METHOD_RAW_ALLOCATE)
TRACKED_METHOD(raw_allocate_on_stream, KL_METHOD_RAW_ALLOCATE_ON_STREAM)
TRACKED_METHOD(snapshot, KL_METHOD_SNAPSHOT)
TRACKED_METHOD(restore_pool, KL_METHOD_RESTORE_POOL)
TRACKED_METHOD(allocate_at, KL_METHOD_ALLOCATE_AT)
TRACKED_METHOD(restore_segment, KL_METHOD_RESTORE_SEGMENT)
TRACKED_METHOD(annotate, KL_METHOD_ANNOTATE)

/* The tensor's free will complete at some later event. */
METHOD_FOR_OBJECT(, record_stream, WORDS)
{
    kl_tracker_require_for_good();
    return FORWARD(record_stream, KL_METHOD_RECORD_STREAM);
}

static void attach_another(struct allocator *allocator, void *tracker)
{
    kl_tracker_require_for_good();
    ORIGINAL(KL_METHOD_ATTACH, void (*)(void *, void *))(allocator, tracker);
}

/* A fraction or a pool may be set up before the first call to the driver, and must not be missed.
 */
static void record_from_outside(enum kl_control_op op, int device, uint64_t value)
{
    int saved_errno = 0;
    if (op == KL_POOL_BEGIN || op == KL_POOL_END)
        kl_open_pool[(unsigned)device % KL_MAX_DEVICES] = op == KL_POOL_BEGIN ? value : 0;
    if ((op == KL_EMPTY_CACHE && kl_session() != KL_SESSION_RECORDING) || !kl_enter(&saved_errno))
        return;
    if (kl_allocator_announce())
        kl_record_control(
            op, device >= 0 && device < KL_MAX_DEVICES ? (uint8_t)device : KL_NO_DEVICE, value);
    kl_leave(saved_errno);
}

static void empty_cache(struct allocator *allocator)
{
    record_from_outside(KL_EMPTY_CACHE, -1, 0);
    kl_tracker_require();
    ORIGINAL(KL_METHOD_EMPTY_CACHE, void (*)(void *))(allocator);
    kl_tracker_release();
}

/* A pool id travels in two registers. */
static void empty_pool(struct allocator *allocator, uint64_t high, uint64_t low)
{
    record_from_outside(KL_EMPTY_CACHE, -1, kl_pack_pool(high, low));
    kl_tracker_require();
    ORIGINAL(KL_METHOD_EMPTY_POOL, void (*)(void *, uint64_t, uint64_t))(allocator, high, low);
    kl_tracker_release();
}

/* Each takes a device, a pool id and at most one more word, which is passed on as it came. Only
 * the tracker says which pool a tensor went to, so it is required from a pool's begin to its end.
 */
#define POOL_METHOD(name, method, op)                                                           \
    static void name(struct allocator *allocator, uint64_t device, uint64_t high, uint64_t low, \
                     uint64_t more)                                                             \
    {                                                                                           \
        if ((op) == KL_POOL_BEGIN)                                                              \
            kl_tracker_require();                                                               \
        ORIGINAL(method, __typeof__(&(name)))(allocator, device, high, low, more);              \
        if ((op) == KL_POOL_END)                                                                \
            kl_tracker_release();                                                               \
        record_from_outside(op, (int8_t)device, kl_pack_pool(high, low));                       \
    }

POOL_METHOD(begin_pool, KL_METHOD_BEGIN_POOL, KL_POOL_BEGIN)
POOL_METHOD(end_pool, KL_METHOD_END_POOL, KL_POOL_END)
POOL_METHOD(retain_pool, KL_METHOD_RETAIN_POOL, KL_POOL_RETAIN)
POOL_METHOD(retain_pool_old, KL_METHOD_RETAIN_POOL_OLD, KL_POOL_RETAIN)
POOL_METHOD(release_pool, KL_METHOD_RELEASE_POOL, KL_POOL_RELEASE)
POOL_METHOD(set_lending, KL_METHOD_SET_LENDING, (uint8_t)more ? KL_POOL_LEND : KL_POOL_STOP_LENDING)
POOL_METHOD(lend, KL_METHOD_LEND, KL_POOL_LEND)
POOL_METHOD(no_split, KL_METHOD_NO_SPLIT, KL_POOL_NO_SPLIT)

static void set_fraction(struct allocator *allocator, double fraction, int device)
{
    uint64_t bits = 0;
    memcpy(&bits, &fraction, sizeof bits);
    kl_tracker_require_for_good();
    ORIGINAL(KL_METHOD_SET_FRACTION, void (*)(void *, double, int))(allocator, fraction, device);
    record_from_outside(KL_MEMORY_FRACTION, (int8_t)device, bits);
}

static void *const replacements[KL_METHODS] = {
    [KL_METHOD_INIT] = init,
    [KL_METHOD_EMPTY_CACHE] = empty_cache,
    [KL_METHOD_EMPTY_POOL] = empty_pool,
    [KL_METHOD_SET_FRACTION] = set_fraction,
    [KL_METHOD_BEGIN_POOL] = begin_pool,
    [KL_METHOD_END_POOL] = end_pool,
    [KL_METHOD_RETAIN_POOL] = retain_pool,
    [KL_METHOD_RETAIN_POOL_OLD] = retain_pool_old,
    [KL_METHOD_RELEASE_POOL] = release_pool,
    [KL_METHOD_SET_LENDING] = set_lending,
    [KL_METHOD_LEND] = lend,
    [KL_METHOD_NO_SPLIT] = no_split,
    [KL_METHOD_ATTACH] = attach_another,
    [KL_METHOD_ALLOCATE] = allocate,
    [KL_METHOD_RAW_ALLOCATE] = raw_allocate,
    [KL_METHOD_RAW_ALLOCATE_ON_STREAM] = raw_allocate_on_stream,
    [KL_METHOD_RECORD_STREAM] = record_stream,
    [KL_METHOD_SNAPSHOT] = snapshot,
    [KL_METHOD_RESTORE_POOL] = restore_pool,
    [KL_METHOD_ALLOCATE_AT] = allocate_at,
    [KL_METHOD_RESTORE_SEGMENT] = restore_segment,
    [KL_METHOD_ANNOTATE] = annotate,
};

static void wrap(struct allocator *allocator)
{
    found.original = atomic_load(&allocator->vtable);
    for (int slot = -VTABLE_PREFIX; slot < KL_MAX_SLOTS; slot++) {
        if (!kl_is_readable(&found.original[slot]))
            break;
        found.copy[VTABLE_PREFIX + slot] = found.original[slot];
    }
    for (unsigned method = 0; method < KL_METHODS; method++) {
        if (replacements[method] && found.slot[method] != KL_NO_SLOT)
            found.copy[VTABLE_PREFIX + found.slot[method]] = replacements[method];
    }
    if (found.slot[KL_METHOD_ALLOCATE] != KL_NO_SLOT)
        original_allocate = found.original[found.slot[KL_METHOD_ALLOCATE]];
    atomic_store(&allocator->vtable, found.copy + VTABLE_PREFIX);
    if (!ORIGINAL(KL_METHOD_INITIALIZED, bool (*)(void *))(allocator))
        return;
    kl_tracker_require_for_good();
    attach(allocator);
}

/* The other backends throw from attach. They allocate from the driver, which is recorded anyway. */
static void examine(_Atomic(struct allocator *) *pointer)
{
    struct allocator *allocator = pointer ? atomic_load(pointer) : NULL;
    if (!allocator || found.original || kl_session() == KL_SESSION_OVER ||
        atomic_exchange(&kl_gpu_allocator, allocator) == allocator)
        return;
    KL_DEFER_CANCELLATION();
    kl_torch_locate(pointer);
    const char *type = kl_type_name(allocator);
    found.is_native = type && strstr(type, "NativeCachingAllocator");
    if (!found.is_native)
        return;
    if (!kl_find_slots(atomic_load(&allocator->vtable), found.slot))
        found.why_no_tracker = "the allocator's layout failed a cross-check";
    else if (found.slot[KL_METHOD_INIT] == KL_NO_SLOT ||
             found.slot[KL_METHOD_INITIALIZED] == KL_NO_SLOT)
        found.why_no_tracker = "libc10_cuda.so has been stripped of its symbols";
    else
        wrap(allocator);
    if (found.original && found.slot[KL_METHOD_ATTACH] == KL_NO_SLOT)
        found.why_no_tracker = "this PyTorch is older than 2.2";
}

static void state_route(void)
{
    int state = atomic_load(&kl_tracker_state);
    bool tracked = state == KL_TRACKER_ATTACHED || state == KL_TRACKER_FAILED;
    char note[200];
    kl_state_fact(KL_FACT_ALLOCATOR_ROUTE,
                  !found.is_native ? "driver" : (tracked ? "tracker" : "reports"));
    if (tracked || !found.is_native)
        return;
    snprintf(note, sizeof note,
             "PyTorch's segments, streams and requested sizes are not recorded: %s",
             found.why_no_tracker);
    kl_say("%s", note);
    kl_state_fact(KL_FACT_NOTE, note);
}

bool kl_allocator_announce(void)
{
    if (!kl_session_start())
        return false;
    uint32_t generation = kl_session_generation;
    if (atomic_load_explicit(&found.announced_in, memory_order_relaxed) == generation ||
        atomic_exchange(&found.announced_in, generation) == generation)
        return true;
    state_route();
    kl_torch_announce();
    if (kl_module_is_loaded("torch_memory_saver"))
        kl_state_fact(KL_FACT_MEMORY_SAVER, "loaded");
    kl_settings_announce();
    kl_slow_settings_announce();
    return true;
}

void kl_allocator_announce_if_set_up(void)
{
    if (atomic_load(&found.is_set_up) && kl_session() == KL_SESSION_RECORDING)
        kl_allocator_announce();
}

/* PyTorch calls this just before init(). */
KL_INTERPOSE("libc10_cuda.so", "_ZN3c104cuda28device_count_ensure_non_zeroEv", int8_t,
             count_devices, (void))
{
    int8_t count = KL_ORIGINAL(count_devices)();
    int saved_errno = errno;
    if (kl_session() != KL_SESSION_OVER)
        examine(kl_symbol_behind("libc10_cuda.so", ALLOCATOR_SYMBOL));
    if (!found.is_native)
        mark_set_up();
    errno = saved_errno;
    return count;
}

/* A C++ program that links the allocator may call init() itself. */
extern _Atomic(struct allocator *) linked_allocator __asm__(ALLOCATOR_SYMBOL)
    __attribute__((weak, visibility("default")));

static __attribute__((constructor)) void examine_linked_allocator(void)
{
    int saved_errno = errno;
    examine(&linked_allocator);
    errno = saved_errno;
}

#include "libkernalin/stacks/site.h"

#include <pthread.h>
#include <string.h>

#include "libkernalin/budget.h"
#include "libkernalin/clock.h"
#include "libkernalin/cost.h"
#include "libkernalin/format/hash.h"
#include "libkernalin/host.h"
#include "libkernalin/hot.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/stacks/native.h"
#include "libkernalin/stacks/python.h"
#include "libkernalin/stacks/python_hash.h"
#include "libkernalin/thread.h"
#include "libkernalin/window.h"

enum {
    CACHE_SLOT_BITS = 17,
    RECENT_SET_BITS = 11,
    /* One call in 256 on average. The gaps are random, or they could fall in step with a loop. */
    MAX_SAMPLE_GAP = 512,
    /* Calls before sampling begins. A program makes its long-lived allocations early, and only
     * once. */
    UNSAMPLED_CALLS = 1024,
    /* Tensors this large hold nearly all of the memory, and their work hides the stack's cost. */
    UNSHED_BYTES = 1 << 20,
};

/* Stacks by their identity; and before that, recent ones by their quick hash, two to a set. Each of
 * those words is a tag above a stack. */
static struct kl_map cache;
static _Alignas(64) _Atomic uint64_t recent[1 << RECENT_SET_BITS][2];
static _Atomic uint32_t native_stacks_taken;

void kl_site_prepare(void)
{
    KL_DEFER_CANCELLATION();
    kl_python_prepare();
    kl_native_prepare();
}

bool kl_site_open(void)
{
    atomic_store(&native_stacks_taken, 0);
    if (kl_session_generation > 1)
        memset(recent, 0, sizeof recent);
    kl_python_announce();
    return kl_map_open_cache(&cache, CACHE_SLOT_BITS) && kl_native_open() && kl_walks_open();
}

static const struct kl_backward_scope *backward_scope(void)
{
    struct kl_backward_scope *scope = &kl_self.backward;
    if (__builtin_expect(!scope->stack_marker, 1))
        return NULL;
    if ((uintptr_t)scope->stack_marker > (uintptr_t)__builtin_frame_address(0) &&
        *scope->stack_marker == scope->stack_marker_value)
        return scope;
    scope->stack_marker = NULL;
    return NULL;
}

/* Before a vtable comes its class's type_info, whose second word is the name. */
static const char *node_type_of(const struct kl_backward_scope *scope)
{
    return scope->node_vtable[-1] ? scope->node_vtable[-1][1] : NULL;
}

static __attribute__((cold, noinline)) uint32_t
intern_site(uint64_t identity, const struct kl_backward_scope *scope, const void *top)
{
    int saved_errno = errno;
    uint64_t since_ticks = kl_ticks();
    uint32_t stack = 0;
    kl_dictionary_lock();
    if (scope)
        stack = kl_intern_frame(KL_NAME_BACKWARD_NODE, scope->caller_stack, kl_intern_text(""),
                                kl_intern_text(node_type_of(scope)), scope->forward_stack);
    if (top && (stack || !scope))
        stack = kl_python_intern(stack, top, scope ? scope->python_base : NULL);
    kl_map_put(&cache, identity, stack);
    kl_dictionary_unlock();
    kl_window_request();
    kl_cost_slow_path(KL_COST_MEMORY, since_ticks);
    errno = saved_errno;
    return stack;
}

static __attribute__((noinline)) uint32_t find_by_identity(const struct kl_backward_scope *scope)
{
    const void *top = kl_python_top();
    uint64_t identity = scope ? scope->hash : 0;
    uint32_t stack = 0;
    if (top)
        identity = kl_python_identity(identity, top, scope ? scope->python_base : NULL);
    if ((!top && !scope) || kl_map_get(&cache, identity, &stack))
        return stack;
    return intern_site(identity, scope, top);
}

static __attribute__((noinline)) uint32_t find_and_keep(const struct kl_backward_scope *scope,
                                                        _Atomic uint64_t *set, uint64_t tag)
{
    uint32_t stack = find_by_identity(scope);
    atomic_store_explicit(&set[1], atomic_load_explicit(&set[0], memory_order_acquire),
                          memory_order_release);
    atomic_store_explicit(&set[0], tag | stack, memory_order_release);
    return stack;
}

KL_HOT_CODE __attribute__((noinline)) uint32_t kl_site(void)
{
    if (__builtin_expect(!atomic_load_explicit(&kl_frame_reader.is_ready, memory_order_acquire) ||
                             (!kl_self.walk && !kl_walk_claim()),
                         0))
        return find_by_identity(backward_scope());
    const char *top = kl_python_innermost_frame();
    const struct kl_backward_scope *scope = backward_scope();
    const char *base = scope ? scope->python_base : NULL;
    struct kl_walk *walk = kl_self.walk;
    uint64_t seed = kl_python_hash_seed(scope ? scope->hash : 0);
    if (!base && kl_walk_still_holds(walk, seed, top))
        return walk->stack;
    uint64_t hash = kl_hash_mix(0, kl_walk_and_hash(walk, seed, top, base));
    kl_self.site_set = hash % (1 << RECENT_SET_BITS);
    _Atomic uint64_t *set = recent[kl_self.site_set];
    uint64_t tag = hash & ~(uint64_t)KL_MAX_NAME_ID;
    uint64_t first = atomic_load_explicit(&set[0], memory_order_acquire) ^ tag;
    uint64_t second = atomic_load_explicit(&set[1], memory_order_acquire) ^ tag;
    uint64_t stack = first < second ? first : second;
    if (__builtin_expect(stack > KL_MAX_NAME_ID, 0))
        stack = find_and_keep(scope, set, tag);
    return walk->stack = (uint32_t)stack;
}

void kl_site_prefetch(unsigned set)
{
    __builtin_prefetch(recent[set % (1 << RECENT_SET_BITS)]);
}

static __attribute__((cold, noinline)) uint32_t native_stack(enum kl_cost_field part)
{
    int saved_errno = errno;
    uint64_t since_ticks = kl_ticks();
    uint32_t stack = kl_native_stack();
    kl_cost_slow_path(part, since_ticks);
    errno = saved_errno;
    return stack;
}

static __attribute__((noinline)) uint32_t sample(enum kl_cost_field part)
{
    if (kl_self.calls_to_native_sample) {
        kl_self.calls_to_native_sample--;
        return 0;
    }
    if (atomic_load(&native_stacks_taken) < UNSAMPLED_CALLS) {
        atomic_fetch_add(&native_stacks_taken, 1);
        return native_stack(part);
    }
    kl_self.random = kl_hash_mix(kl_self.random, kl_self.last_ticks);
    kl_self.calls_to_native_sample = (uint32_t)(kl_self.random % MAX_SAMPLE_GAP);
    return native_stack(part);
}

static inline uint32_t site_or_sample(enum kl_cost_field part)
{
    return __builtin_expect(kl_python_is_readable(), 1) ? kl_site() : sample(part);
}

uint32_t kl_site_or_sample(void)
{
    return site_or_sample(KL_COST_STACKS);
}

static __attribute__((noinline)) uint32_t site_metered_or_shed(void)
{
    if (kl_sheds(KL_SHED_STACKS))
        return 0;
    enum kl_cost_field part = kl_self.meter.part;
    kl_meter_switch(KL_COST_STACKS);
    uint32_t stack = site_or_sample(KL_COST_STACKS);
    kl_meter_switch(part);
    return stack;
}

static inline bool is_plain(void)
{
    return __builtin_expect(
        !kl_sheds(KL_SHED_STACKS) && !kl_self.meter.is_on && kl_python_is_readable(), 1);
}

KL_HOT_CODE uint32_t kl_site_unless_shed(void)
{
    return is_plain() ? kl_site() : site_metered_or_shed();
}

KL_HOT_CODE uint32_t kl_site_of_tensor(uint64_t bytes)
{
    if (is_plain())
        return kl_site();
    return bytes < UNSHED_BYTES ? site_metered_or_shed() : site_or_sample(KL_COST_MEMORY);
}

uint32_t kl_site_or_native(void)
{
    uint32_t stack = kl_python_is_readable() ? kl_site() : 0;
    return stack ? stack : kl_site_native();
}

uint32_t kl_site_native(void)
{
    return native_stack(KL_COST_MEMORY);
}

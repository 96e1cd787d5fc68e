#include "libkernalin/stacks/site.h"

#include <pthread.h>

#include "libkernalin/budget.h"
#include "libkernalin/clock.h"
#include "libkernalin/cost.h"
#include "libkernalin/format/hash.h"
#include "libkernalin/host.h"
#include "libkernalin/hot.h"
#include "libkernalin/stacks/dictionary.h"
#include "libkernalin/stacks/native.h"
#include "libkernalin/stacks/python.h"
#include "libkernalin/thread.h"

enum {
    CACHE_SLOT_BITS = 17,
    /* One call in 256 on average. The gaps are random, or they could fall in step with a loop. */
    MAX_SAMPLE_GAP = 512,
    /* Calls before sampling begins. A program makes its long-lived allocations early, and only
     * once. */
    UNSAMPLED_CALLS = 1024,
    /* Tensors this large hold nearly all of the memory, and their work hides the stack's cost. */
    UNSHED_BYTES = 1 << 20,
};

KL_HOT_DATA static struct kl_map cache;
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
    kl_python_announce();
    return kl_map_open_cache(&cache, CACHE_SLOT_BITS) && kl_native_open();
}

static const struct kl_backward_scope *backward_scope(void)
{
    struct kl_backward_scope *scope = &kl_self.backward;
    if (!scope->stack_marker)
        return NULL;
    if ((uintptr_t)scope->stack_marker > (uintptr_t)__builtin_frame_address(0) &&
        *scope->stack_marker == scope->stack_marker_value)
        return scope;
    scope->stack_marker = NULL;
    return NULL;
}

static __attribute__((cold, noinline)) uint32_t
intern_site(uint64_t hash, const struct kl_backward_scope *scope, const void *top)
{
    uint64_t since_ticks = kl_ticks();
    uint32_t stack = 0;
    kl_dictionary_lock();
    if (scope)
        stack = kl_intern_frame(KL_NAME_BACKWARD_NODE, scope->caller_stack, kl_intern_text(""),
                                kl_intern_text(scope->node_type), scope->forward_stack);
    if (top && (stack || !scope))
        stack = kl_python_intern(stack, top, scope ? scope->python_base : NULL);
    kl_map_put(&cache, hash, stack);
    kl_dictionary_unlock();
    kl_cost_slow_path(KL_COST_MEMORY, since_ticks);
    return stack;
}

KL_HOT_CODE uint32_t kl_site(void)
{
    const struct kl_backward_scope *scope = backward_scope();
    const void *top = kl_python_top();
    if (!top && !scope)
        return 0;
    uint64_t hash = 0;
    if (scope)
        hash =
            kl_hash_mix(kl_hash_mix(0, (uint64_t)scope->forward_stack << 32 | scope->caller_stack),
                        (uintptr_t)scope->node_type);
    if (top)
        hash = kl_python_hash(hash, top, scope ? scope->python_base : NULL);
    /* An operator's allocations and launches share a stack. */
    if (hash != kl_self.stack_hash) {
        if (!kl_map_get(&cache, hash, &kl_self.stack))
            kl_self.stack = intern_site(hash, scope, top);
        kl_self.stack_hash = hash;
    }
    return kl_self.stack;
}

static __attribute__((cold, noinline)) uint32_t native_stack(enum kl_cost_field part)
{
    uint64_t since_ticks = kl_ticks();
    uint32_t stack = kl_native_stack();
    kl_cost_slow_path(part, since_ticks);
    return stack;
}

static inline uint32_t site_or_sample(enum kl_cost_field part)
{
    if (kl_python_is_readable())
        return kl_site();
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

uint32_t kl_site_or_sample(void)
{
    return site_or_sample(KL_COST_STACKS);
}

KL_HOT_CODE uint32_t kl_site_unless_shed(void)
{
    if (kl_sheds(KL_SHED_STACKS))
        return 0;
    enum kl_cost_field part = kl_self.meter.part;
    kl_meter_switch(KL_COST_STACKS);
    uint32_t stack = kl_site_or_sample();
    kl_meter_switch(part);
    return stack;
}

uint32_t kl_site_of_tensor(uint64_t bytes)
{
    return bytes < UNSHED_BYTES ? kl_site_unless_shed() : site_or_sample(KL_COST_MEMORY);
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

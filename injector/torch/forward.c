/* Each node takes the next of its thread's sequence numbers as it is made. */
#include "injector/torch/forward.h"

#include "injector/torch/interpose.h"
#include "injector/torch/windows/products.h"
#include "libkernalin/budget.h"
#include "libkernalin/cost.h"
#include "libkernalin/format/names.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/site.h"
#include "libkernalin/thread.h"
#include "libkernalin/window.h"

enum {
    SLOTS = 1 << 16 /* more nodes than any forward pass makes */
};

/* A sequence number and, below it, a stack. */
static _Atomic uint64_t made_at[SLOTS];

static uint64_t tag_of(uint64_t sequence)
{
    return (sequence + ((uint64_t)kl_session_generation << 40)) << KL_NAME_ID_BITS;
}

static bool is_entry_of(uint64_t entry, uint64_t sequence)
{
    return (entry & ~(uint64_t)KL_MAX_NAME_ID) == tag_of(sequence);
}

/* Two threads may give out the same number. Then neither node gets a line, rather than the
 * other's. */
static void note_node(uint64_t sequence)
{
    if (kl_session() != KL_SESSION_RECORDING || kl_sheds(KL_SHED_STACKS) || kl_self.busy)
        return;
    kl_self.busy = true;
    kl_meter_begin(KL_COST_STACKS);
    _Atomic uint64_t *slot = &made_at[sequence % SLOTS];
    uint64_t entry = tag_of(sequence) | kl_site();
    uint64_t held = atomic_load_explicit(slot, memory_order_relaxed);
    atomic_store_explicit(slot,
                          is_entry_of(held, sequence) && held != entry ? tag_of(sequence) : entry,
                          memory_order_relaxed);
    if (kl_window_is_open())
        kl_note_node_made(entry & KL_MAX_NAME_ID);
    kl_meter_end();
    kl_self.busy = false;
}

KL_INTERPOSE("libtorch_cpu.so", "_ZN2at15sequence_number17get_and_incrementEv",
             KL_HOT_CODE uint64_t, number, (void))
{
    uint64_t sequence = KL_ORIGINAL(number)();
    note_node(sequence);
    return sequence;
}

/* After its vtable a node has a weak pointer, which is two addresses, or one word of counts. */
uint32_t kl_forward_stack_of(const void *node)
{
    const uint64_t *word = node;
    uint64_t sequence = word[word[1] == (uintptr_t)node ? 3 : 2];
    uint64_t held = atomic_load_explicit(&made_at[sequence % SLOTS], memory_order_relaxed);
    return sequence >> 40 == 0 && is_entry_of(held, sequence) ? held & KL_MAX_NAME_ID : 0;
}

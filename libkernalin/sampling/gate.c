#include "libkernalin/sampling/gate.h"

#include <stdatomic.h>

#include "libkernalin/clock.h"
#include "libkernalin/host.h"

struct kl_gate kl_work_gate = {.longest_hold_ns = UINT64_MAX};

/* A CUPTI that hangs must not hang the host with it. */
struct kl_gate kl_graph_gate = {.longest_hold_ns = 10 * KL_SECOND};

void kl_gate_enter(struct kl_gate *gate)
{
    bool may_wait = true;
    atomic_fetch_add(&gate->inside, 1);
    while (may_wait && atomic_load(&gate->is_closed)) {
        uint64_t since_ns = kl_clock_ns(CLOCK_MONOTONIC);
        atomic_fetch_sub(&gate->inside, 1);
        while (may_wait && atomic_load(&gate->is_closed))
            may_wait = kl_wait_on(since_ns, gate->longest_hold_ns);
        atomic_fetch_add(&gate->inside, 1);
    }
    if (!may_wait)
        kl_gate_open(gate);
}

void kl_gate_leave(struct kl_gate *gate)
{
    atomic_fetch_sub(&gate->inside, 1);
}

bool kl_gate_close(struct kl_gate *gate, uint64_t limit_ns)
{
    uint64_t since_ns = kl_clock_ns(CLOCK_MONOTONIC);
    bool is_empty = false;
    atomic_store(&gate->is_closed, true);
    while (!(is_empty = atomic_load(&gate->inside) == 0) && kl_wait_on(since_ns, limit_ns))
        continue;
    if (!is_empty)
        kl_gate_open(gate);
    return is_empty;
}

void kl_gate_open(struct kl_gate *gate)
{
    atomic_store(&gate->is_closed, false);
}

void kl_gate_forget(struct kl_gate *gate)
{
    atomic_store(&gate->inside, 0);
    kl_gate_open(gate);
}

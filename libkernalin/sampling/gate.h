/* Makes some of the host's driver calls wait for a moment. Any thread. */
#ifndef KL_SAMPLING_GATE_H
#define KL_SAMPLING_GATE_H

#include <stdbool.h>
#include <stdint.h>

struct kl_gate {
    _Atomic bool is_closed;
    _Atomic unsigned inside;
    uint64_t longest_hold_ns; /* after which a waiting call opens the gate */
};

/* In counters mode, around each call that gives the GPU work, begins a capture or ends a
 * context. */
extern struct kl_gate kl_work_gate;

/* In every mode, around each graph call. A call that enters both gates enters this one last. */
extern struct kl_gate kl_graph_gate;

void kl_gate_enter(struct kl_gate *gate);
void kl_gate_leave(struct kl_gate *gate);

/* For one thread at a time. False, with the gate open again, if a call stays inside that long. */
bool kl_gate_close(struct kl_gate *gate, uint64_t limit_ns);
void kl_gate_open(struct kl_gate *gate);

/* In a forked child. */
void kl_gate_forget(struct kl_gate *gate);

#endif

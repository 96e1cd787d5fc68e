/* Where a process had got to when its trace ends: its last call, and what it was waiting for. */
#ifndef KL_MODEL_RUN_LAST_ACTIVITY_H
#define KL_MODEL_RUN_LAST_ACTIVITY_H

#include "decoder/model/stacks/line_totals.h"

struct kl_run;

enum {
    KL_STEPS_BEFORE_PAUSES = 2 /* until then a job is starting up */
};

enum kl_pause_value {
    KL_PAUSE_NS,
    KL_PAUSE_COUNT,
};

/* The latest long call that returned, or silence that ended with NCCL being aborted. */
struct kl_ended_wait {
    int64_t ns; /* 0 if there is none */
    int64_t end_ns;
    struct kl_record call; /* zeros if no call shows it */
    uint32_t stack;
    uint64_t step;
    int64_t longest_earlier_pause_ns;
};

struct kl_last_activity {
    int64_t active_ns;   /* its last call or mark */
    uint32_t last_stack; /* of the last call or mark that had a stack */
    uint32_t backward_stack;
    int64_t longest_pause_ns; /* between two calls, since the second step */
    int64_t longest_call_ns;
    struct kl_table pauses; /* stack totals, by the call that ended each */
    struct kl_ended_wait ended_wait;

    uint32_t main_thread;
    bool has_peers;
    bool awaits_peers;
    uint32_t peers_thread;
    uint32_t peers_stack;
    int64_t peers_since_ns;
};

/* An interval in which the thread that drives the GPU waited for other ranks. */
struct kl_peer_wait {
    int64_t begin_ns;
    int64_t end_ns; /* 0 if there is none */
    uint32_t stack;
};

/* Takes work, a sync or a mark that ran. Returns the wait that the event ends, if any. */
struct kl_peer_wait kl_last_activity_apply(struct kl_run *run, const struct kl_event *event,
                                           uint32_t stack);

/* Takes a call that aborts a communicator. */
void kl_last_activity_abort(struct kl_run *run, const struct kl_event *event);

#endif

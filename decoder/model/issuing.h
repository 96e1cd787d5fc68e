/* How much of one GPU's idle time went on the host issuing launches, and at which lines.
 *
 * Nothing here times a kernel. Over a window, the host's time splits into issuing launches in quick
 * succession, waiting for the GPU, and the rest. A counter sample says how long the GPU was busy.
 * Whatever of that the waiting does not account for is taken to have hidden the issuing, and only
 * the issuing that is left counts as exposed. So idle time with another cause is never blamed on
 * launches. Without samples, a window runs from one synchronization to the next, and counts only if
 * all its kernels were small and the GPU had kept up with them. */
#ifndef KL_MODEL_ISSUING_H
#define KL_MODEL_ISSUING_H

#include "decoder/model/steady.h"
#include "decoder/model/tally.h"

/* A row's detail is its kernel. */
enum kl_issue_value {
    KL_EXPOSED_NS,
    KL_ISSUE_NS,
    KL_UNCOVERED_NS, /* issued with only small kernels queued since the GPU was last drained */
    KL_ISSUED,
};

struct kl_issue_windows {
    int64_t start_ns;
    double issue_ns;
    double uncovered_ns;
    double waiting_ns;
    bool has_work;
    struct kl_table open;

    double quiet_ns; /* since the last call: it counts only if another follows */
    double quiet_busy_ns;
    uint64_t count;
    double total_ns;
    double busy_ns;
    struct kl_table kept;
};

struct kl_issuing {
    uint32_t multiprocessors;
    int64_t last_ns;
    uint32_t run_length;
    bool large_work_queued;

    double all_issue_ns; /* warm-up included */
    struct kl_issue_windows sampled;
    struct kl_issue_windows synced;
};

void kl_issuing_init(struct kl_issuing *issuing, uint32_t multiprocessors);

/* Takes the device's driver calls and samples. `stack` stands in for the record's own. */
void kl_issuing_apply(struct kl_issuing *issuing, const struct kl_event *event, uint32_t stack,
                      const struct kl_steady *steady);

void kl_issuing_drop_all(struct kl_issuing *issuing);
void kl_issuing_free(struct kl_issuing *issuing);

/* The share of steady time for which the GPU was busy, or a negative number if it is not known. */
double kl_busy_share(const struct kl_issuing *issuing);

#endif

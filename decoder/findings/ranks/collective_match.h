/* Lines up the ranks' collectives by communicator and number. */
#ifndef KL_FINDINGS_RANKS_COLLECTIVE_MATCH_H
#define KL_FINDINGS_RANKS_COLLECTIVE_MATCH_H

#include "decoder/findings/ranks/ranks.h"

/* The first collective on which the ranks of a communicator disagree. */
struct kl_mismatch {
    const struct kl_collective_entry *usual; /* NULL if there is none */
    const struct kl_collective_entry *odd;   /* of the first in `odd_ones` */
    struct kl_process_set usual_ones;
    struct kl_process_set odd_ones;
    bool is_tie; /* neither side has more ranks */
};

/* Kernels and lines may differ between ranks for good reasons. So collectives that are known only
 * by their launch are compared only `with_launches`, which is for a job that has stopped. */
struct kl_mismatch kl_find_mismatch(const struct kl_ranks *ranks, bool with_launches);

/* How far a process has got, beside the other ranks. */
struct kl_arrival {
    const struct kl_collective_entry *missed; /* the first that only others have entered; or NULL */
    const struct kl_collective_entry *unmet;  /* its first that some other has not; or NULL */
};

/* By process. */
struct kl_arrival *kl_find_arrivals(const struct kl_ranks *ranks);

/* The collective that the process's GPU was last seen to be in, or NULL. */
const struct kl_collective_entry *kl_running_collective(const struct kl_summary *process);

/* "all_reduce #31 (256 KiB) at train.py:19". */
const char *kl_collective_text(struct kl_arena *arena, const struct kl_collective_entry *entry);

void kl_add_collective_metrics(struct kl_arena *arena, const struct kl_collective_entry *entry,
                               struct kl_metrics *metrics);

#endif

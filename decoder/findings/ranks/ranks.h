/* A job's processes and ranks, for the rules that see them all. Such a rule reads only the
 * processes' summaries. */
#ifndef KL_FINDINGS_RANKS_RANKS_H
#define KL_FINDINGS_RANKS_RANKS_H

#include "decoder/findings/summary/process_set.h"

/* Zeros unless the processes are of one job. */
struct kl_job_summary {
    struct kl_job identity;
    const double *missing_ranks;
    size_t missing_count;
    const char *missing_text; /* "ranks 3, 7"; NULL if there are none */
};

/* What `hang` has made of a process, for the rules after it. */
enum kl_hang_role {
    KL_NO_ROLE,
    KL_WAITS_FOR_OTHERS,
    KL_STUCK_IN_KERNEL,
};

struct kl_ranks {
    const struct kl_rule *rule;
    const kl_processes *processes;
    bool spans_runs;   /* so the processes are not ranks of one job */
    bool is_whole_run; /* and not some files of it */
    struct kl_arena *arena;
    kl_findings *findings;
    struct kl_job_summary *job;
    struct kl_process_set members; /* each rank's busiest process, by rank */
    enum kl_hang_role *role;       /* by process */
};

/* A launcher's task may start the real ranks itself, and they then all inherit its rank. Gives them
 * NCCL's ranks, or none. */
void kl_separate_shared_ranks(kl_processes *processes);

/* Fills in `members` and `role`, and what `job` points to. */
void kl_find_ranks(struct kl_ranks *ranks);

static inline const struct kl_summary *kl_member(const struct kl_ranks *ranks, size_t index)
{
    return &ranks->processes->item[ranks->members.item[index]];
}

/* By the wall clock, when it was last known to be alive; infinite if it still is. */
double kl_end_of(const struct kl_summary *process);

/* About those processes, and good until the next is added. */
struct kl_finding *kl_add_rank_finding(const struct kl_ranks *ranks, enum kl_severity severity,
                                       struct kl_process_set set, const char *cause);

#endif

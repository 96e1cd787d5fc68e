/* A job's ranks, for the rules that compare them. Such a rule reads only the processes' summaries.
 */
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

struct kl_ranks {
    const struct kl_rule *rule;
    const kl_processes *processes;
    bool spans_runs;   /* so the processes are not ranks of one job */
    bool is_whole_run; /* and not some files of it */
    struct kl_arena *arena;
    kl_findings *findings;
    struct kl_job_summary *job;
    struct kl_process_set members; /* each rank's busiest process, by rank */
};

/* Fills in `members`, and what `job` points to. */
void kl_find_ranks(struct kl_ranks *ranks);

static inline const struct kl_summary *kl_member(const struct kl_ranks *ranks, size_t index)
{
    return &ranks->processes->item[ranks->members.item[index]];
}

/* About those processes, and good until the next is added. */
struct kl_finding *kl_add_rank_finding(const struct kl_ranks *ranks, enum kl_severity severity,
                                       struct kl_process_set set, const char *cause);

#endif

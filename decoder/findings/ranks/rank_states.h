/* What each rank was doing at the end of its trace, and how to say so. For the `hang` rule. */
#ifndef KL_FINDINGS_RANKS_RANK_STATES_H
#define KL_FINDINGS_RANKS_RANK_STATES_H

#include "decoder/findings/ranks/collective_match.h"

enum kl_rank_state {
    KL_RANK_WAITS,
    KL_RANK_IS_STUCK, /* in a kernel of its own */
    KL_RANK_IS_QUIET,
    KL_RANK_WORKS,
    KL_RANK_WAS_ABSENT,
    KL_RANK_EXITED,
    KL_RANK_FAILED,
    KL_RANK_WAS_KILLED,
};

struct kl_job_state {
    const struct kl_ranks *ranks;
    struct kl_arena *arena;
    enum kl_rank_state *state; /* by process, as are the next two */
    const struct kl_arrival *arrival;
    bool *is_named;
    struct kl_process_set waiters;
    size_t first_to_end;
    double patience_ns;
    double usual_step;
    double usual_launches;
};

struct kl_job_state kl_job_state_of(const struct kl_ranks *ranks);

static inline const struct kl_summary *kl_process_at(const struct kl_job_state *job, size_t index)
{
    return &job->ranks->processes->item[index];
}

/* How long it had made no call, or how long the wait lasted that ended just before it did. */
double kl_waited_ns(const struct kl_summary *process);

/* Whether that is `factor` times longer than a job's waits should be. */
bool kl_has_paused(const struct kl_job_state *job, const struct kl_summary *process, double factor);

/* The last moment at which it may have been alive. */
double kl_latest_end_of(const struct kl_summary *process);

double kl_last_step_of(const struct kl_summary *process);
double kl_launches_of(const struct kl_summary *process); /* NAN after a wrap */
struct kl_site kl_stop_site(const struct kl_job_state *job, size_t index);

/* Whether two ranks stopped in the same way, at the same step and line. */
bool kl_stopped_alike(const struct kl_job_state *job, size_t one, size_t other);
struct kl_process_set kl_those_like(const struct kl_job_state *job, size_t model);

/* "rank 2 exited after step 99, last at train.py:61". */
const char *kl_state_sentence(const struct kl_job_state *job, struct kl_process_set set);

/* A row for each group of ranks. The odd ones' groups come first. */
void kl_add_state_rows(const struct kl_job_state *job, struct kl_process_set odd,
                       struct kl_evidence_table *table);

#endif

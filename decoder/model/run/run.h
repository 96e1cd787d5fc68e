/* What the model knows of a process's run as a whole: its counts, its steps and how it ended. */
#ifndef KL_MODEL_RUN_RUN_H
#define KL_MODEL_RUN_RUN_H

#include "decoder/model/phases/phases.h"
#include "decoder/model/run/collectives.h"
#include "decoder/model/run/last_activity.h"
#include "decoder/model/run/pending_work.h"
#include "decoder/model/run/recorder_cost.h"
#include "decoder/model/run/thread_ranges.h"
#include "decoder/model/run/whole_run.h"

enum {
    KL_MAX_UNFINISHED = 8
};

/* Calls that failed, were captured or had not returned are counted apart from those that ran. */
struct kl_counts {
    uint64_t events;
    uint64_t launches;
    uint64_t graph_launches;
    uint64_t shed_launches; /* of both kinds: counted but not recorded, for the budget */
    uint64_t captured_launches;
    uint64_t copies;
    uint64_t memsets;
    uint64_t syncs;
    uint64_t driver_allocs;
    uint64_t driver_frees;
    uint64_t tensor_allocs;
    uint64_t empty_cache_calls;
    uint64_t failed_calls;
    uint64_t samples;
    uint64_t timings;
    uint64_t activities;
    uint64_t pm_samples;
};

/* The first sticky error of the latest context that had one. */
struct kl_crash {
    bool happened;
    struct kl_event call; /* that returned it */
    uint64_t step;
    bool context_ended;
    struct kl_pending_work pending; /* these two as of then */
    uint64_t launches_before;
};

struct kl_run {
    struct kl_counts counts;
    int64_t first_ns;
    int64_t last_ns;
    int64_t last_work_ns;

    struct kl_outline outline;
    struct kl_step_tracker steps;
    struct kl_phases phases;

    uint64_t optimizer_steps; /* in the window */
    uint64_t first_step;      /* the numbers of the first and the last of those */
    uint64_t last_step;
    int64_t second_step_ns;
    uint32_t round; /* backward passes, or steps where there are none */
    uint64_t backward_passes;
    KL_LIST(int64_t) steps_ns; /* only with event logs */

    uint32_t *operator_calls; /* by the id of a call in the dictionary: how many windows saw */

    struct kl_threads threads;
    struct kl_recorder_cost recorder_cost;
    double held_ns; /* the time for which counters mode paused the job */
    bool is_traced; /* by CUPTI, at this point */

    struct kl_last_activity last_activity;
    size_t unfinished_count;
    struct kl_event unfinished[KL_MAX_UNFINISHED];
    struct kl_pending_work pending;
    struct kl_collectives collectives;
    struct kl_crash crash;
    struct kl_event failed_call; /* the latest */
    uint64_t launches_at_failure;
    struct kl_whole_run whole;
};

static inline uint64_t kl_all_launches(const struct kl_counts *counts)
{
    return counts->launches + counts->graph_launches + counts->shed_launches;
}

/* A measure of the job's progress: launches and allocations in the window so far. */
static inline uint64_t kl_work_done(const struct kl_run *run)
{
    return kl_all_launches(&run->counts) + run->counts.tensor_allocs + run->counts.driver_allocs;
}

#endif

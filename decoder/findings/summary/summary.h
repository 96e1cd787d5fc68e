/* What a report says about one process, whatever the rules find. It outlives the model. */
#ifndef KL_FINDINGS_SUMMARY_SUMMARY_H
#define KL_FINDINGS_SUMMARY_SUMMARY_H

#include "decoder/findings/kernels/kernel_stats.h"
#include "decoder/findings/memory/allocator_settings.h"
#include "decoder/findings/memory/breakdown.h"
#include "decoder/findings/summary/compute_summary.h"
#include "decoder/findings/summary/end_summary.h"
#include "decoder/findings/summary/phase_summary.h"
#include "decoder/findings/summary/rank_summary.h"
#include "decoder/findings/summary/scorecard.h"
#include "decoder/findings/summary/time_summary.h"
#include "decoder/findings/summary/whole_run_summary.h"

/* Throughout, an unknown figure is NAN. */
struct kl_memory_summary {
    double total_bytes;
    double peak_requested_bytes;
    double peak_allocated_bytes;
    double peak_reserved_bytes;
    double peak_driver_bytes;
    double peak_process_bytes;
    double peak_role_bytes[KL_MEMORY_ROLES]; /* of the live tensors at the peak */
    double memory_fraction;
    double retries;
    double failed_allocs;
    bool holds_context;
    struct kl_site first_site;
    const struct kl_gpu_breakdown *breakdown; /* at the moment asked for; NULL if that is unknown */
};

struct kl_device_summary {
    unsigned index;
    const char *name;
    const char *uuid;
    struct kl_memory_summary memory;

    uint64_t launches; /* of kernels and graphs */
    bool works_steadily;
    double busy_share;
    double span_ns;
    double busy_ns;
    bool is_exact;                            /* of those two */
    const struct kl_time_summary *time;       /* NULL if it had no work */
    const struct kl_compute_summary *compute; /* may be NULL */

    const struct kl_kernel_list *kernels;
    double pm_sample_ns;
    double pm_sample_share[KL_PM_SAMPLE_SHARES];
    struct kl_score score[KL_SCORES];
};

/* How much of the run the file holds. */
struct kl_coverage {
    bool has_header;
    bool wrapped;
    uint64_t lost[KL_LOSS_CAUSES];
    uint64_t lost_events;
    uint64_t unreadable_chunks;
    bool is_limited;   /* by the user's window */
    bool is_cut_short; /* and that ends before the trace does */
};

struct kl_run_summary {
    struct kl_counts counts;
    int64_t origin_ns;
    int64_t first_ns;
    int64_t last_ns;
    struct kl_history history;
    double ns_per_tick; /* of that */

    /* What recording cost. */
    struct kl_recorder_cost recorder_cost;
    double cost_share;
    int64_t shed_steady_ns;
    double measured_launches;
    double held_ns;
};

struct kl_steps_summary {
    const char *source; /* NULL if there are none */
    uint64_t count;
    uint64_t first;
    uint64_t last;
    uint64_t steady;
    uint64_t measured; /* those, and the ones that compiled */
    double deviation_ns;
    double median_ns;
    double p95_ns;
    double spread_ns;  /* between the quartiles */
    double mean_ns;    /* with its share of checkpoints, compiles and the like */
    const char *range; /* that the steps are; or NULL */
};

struct kl_summary {
    const char *path;
    struct kl_source source;
    struct kl_identity identity;
    struct kl_job job;
    int rank;         /* -1 if there is none */
    bool shares_rank; /* with other processes of its task, each of which is really a rank */
    const char *fact[KL_FACT_KEYS];
    const char *settings;

    struct kl_coverage coverage;
    struct kl_run_summary run;
    struct kl_steps_summary steps;
    const struct kl_phase_summary *phases;
    struct kl_end_summary end;
    struct kl_rank_summary as_rank;
    const struct kl_whole_run_summary *whole_run;
    size_t device_count;
    struct kl_device_summary *device;
    size_t note_count;
    const char **note; /* limits of the evidence, as sentences */
};

/* What the rules have left of their work on one device. */
struct kl_device_results {
    struct kl_replays replays;
    const struct kl_kernel_list *kernels;
    struct kl_work_list work;
    struct kl_check check[KL_RULE_COUNT];
};

/* The same input, about that device. */
struct kl_rule_input kl_input_for(struct kl_rule_input input, const struct kl_device_model *device);

/* Of `fullest` and the process's GPUs whose roles are known, the one with the most in tensors at
 * its peak. Either argument and the result may be NULL. */
const struct kl_memory_summary *kl_fullest_memory(const struct kl_summary *process,
                                                  const struct kl_memory_summary *fullest);

/* The input is about no device yet. */
void kl_summarize(struct kl_summary *summary, const char *path, const struct kl_model *model,
                  struct kl_rule_input input,
                  struct kl_device_results device_results[KL_MAX_DEVICES]);

#endif

/* One GPU's kernels, with an entry for each launch configuration and stack: its time, and its
 * counters. They are in the report's arena, and outlive the model. An unknown figure is NAN. */
#ifndef KL_FINDINGS_KERNELS_KERNEL_STATS_H
#define KL_FINDINGS_KERNELS_KERNEL_STATS_H

#include "decoder/findings/time/steady_time.h"
#include "decoder/model/kernels/occupancy.h"

/* Below this, starting and draining take too much of a kernel for its counters to mean much. */
#define KL_SHORTEST_JUDGED_NS (20.0 * KL_US)
#define KL_NEAR_ROOF_SHARE 0.8

enum {
    KL_SECTOR_BYTES = 32,
    KL_MAX_KERNELS = 1024,
    KL_LISTED_KERNELS = 20, /* beside those that were measured */
};

enum kl_limiter {
    KL_BY_DRAM,
    KL_BY_L2,
    KL_BY_L1,
    KL_BY_COMPUTE,
    KL_UNITS,
    KL_BY_LATENCY = KL_UNITS,
    KL_BY_UNKNOWN,
};

/* Why a kernel gets no verdict from counters. */
enum kl_withheld {
    KL_JUDGED,
    KL_NOT_MEASURED,
    KL_ONLY_IN_GRAPH,
    KL_TOO_SHORT,
    KL_UNEVEN, /* its launches differ too much for their groups to be joined */
    KL_WAITS,
    KL_WITHHELD_KINDS,
};

struct kl_kernel_stats {
    struct kl_launch_name launch;
    uint32_t name_id;
    const char *name; /* these two may be NULL */
    const char *signature;
    struct kl_site site;
    bool is_vendors;
    bool is_in_graph;

    double runs;
    double ns;    /* of one */
    double share; /* of the time, as a finding's gain is */
    double blocks;
    double threads; /* of a block */
    double registers;
    double shared_bytes;
    double local_bytes;
    double waves;
    struct kl_occupancy occupancy;

    enum kl_withheld withheld;
    double measured_launches;
    double counter[KL_COUNTERS];                              /* the mean of those launches */
    uint64_t source_line[KL_LINE_CAUSES][KL_LINES_PER_CAUSE]; /* by kl_pack_line; or 0 */
    double footprint_bytes;
    const struct kl_kernel_stats *next; /* measured, and launched straight after; may be NULL */
    double handed_on_bytes;             /* in allocations that both are given */
    enum kl_limiter limiter;
    double unit_share[KL_UNITS];
    double roof_share;
    bool is_wasteful; /* a rule has found that it could do the same work with less */
    bool is_warned_of;
};

static inline bool kl_is_fully_tuned(const struct kl_kernel_stats *stats)
{
    return stats->roof_share >= KL_NEAR_ROOF_SHARE && !stats->is_wasteful;
}

struct kl_kernel_list {
    size_t count;
    struct kl_kernel_stats *stats; /* heaviest first */
    double multiprocessors;
    const struct kl_limits *limits; /* may be NULL */

    bool shares_are_of_work; /* of the GPU's, since steady state holds too little of it */
    bool overlap;            /* kernels of several streams run together */
    bool has_one_stream;
    double most_gain_share; /* beyond this, the GPU would only wait longer for the CPU */
    double withheld_share[KL_WITHHELD_KINDS]; /* of the kernels' time */
};

const struct kl_kernel_list *kl_kernel_list_of(const struct kl_rule_input *input);

/* Once the rules have run: frees the entries after the last that is listed. */
void kl_trim_kernel_list(struct kl_kernel_list *kernels, struct kl_arena *arena);

#endif

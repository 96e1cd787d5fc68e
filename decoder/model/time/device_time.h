/* What the model knows of one GPU's time: what the GPU ran, and why it was idle. */
#ifndef KL_MODEL_TIME_DEVICE_TIME_H
#define KL_MODEL_TIME_DEVICE_TIME_H

#include "decoder/model/phases/phases.h"
#include "decoder/model/time/durations.h"
#include "decoder/model/time/step_breakdown.h"

#define KL_NOT_SUBMITTED INT64_MIN

struct kl_gpu_interval {
    int64_t start_ns;
    int64_t end_ns;
    int64_t submitted_ns;
    uint32_t group;
    uint8_t category;
    bool is_exact;
};

/* Called for each GPU interval, in the order of their starts. */
typedef void kl_interval_observer(void *context, unsigned device,
                                  const struct kl_gpu_interval *interval,
                                  const struct kl_call_group *group);

/* NVML's reasons for holding the clocks down, other than idleness and the user's own settings. */
enum {
    KL_THROTTLE_POWER_CAP = 0x4,
    KL_THROTTLE_HARDWARE = 0x8 | 0x80,
    KL_THROTTLE_THERMAL = 0x20 | 0x40,
    KL_THROTTLED = KL_THROTTLE_POWER_CAP | KL_THROTTLE_HARDWARE | KL_THROTTLE_THERMAL,
};

struct kl_throttling {
    double ns;
    double mhz_ns;
    uint64_t reasons;
};

/* Of NVML's samples on Hopper and later. */
enum kl_gpu_activity {
    KL_ANY_ACTIVITY,
    KL_SM_ACTIVITY,
    KL_TENSOR_ACTIVITY,
    KL_DRAM_ACTIVITY,
    KL_ACTIVITIES,
};

struct kl_time_totals {
    double category_ns[KL_TIME_CATEGORIES];
    double launches; /* of kernels and graphs */
    double timed_launches;
    double launching_ns; /* the CPU's time inside those calls */
    double drains;
    struct kl_steps steps;

    /* Over the NVML samples that lie wholly within this time class. */
    double read_ns;
    double counted_ns; /* of samples that say how busy the GPU was */
    double counted_busy_ns;
    double compared_ns; /* of samples in which all work was timed */
    double surplus_ns;  /* their busy time, less the most that the timed work can have taken */
    double alone_ns;
    double active_ns[KL_ACTIVITIES]; /* of samples that have all of these */
    struct kl_throttling throttled;
};

/* The GPU's idle time in the stalls that end at one call group, while the CPU had one stack. */
struct kl_sampled_stall {
    uint64_t key;
    uint32_t group;
    uint32_t stack;
    uint32_t native_stack;
    double idle_ns[KL_TIME_CLASSES];
    double sleeping_ns[KL_TIME_CLASSES]; /* the part in which the thread used no CPU */
};

struct kl_device_time {
    struct kl_table groups; /* of kl_call_group */
    struct kl_time_totals totals[KL_TIME_CLASSES];
    struct kl_table sampled_stalls;
    kl_late_edges late_edges;
    int64_t first_start_ns; /* after last_end_ns while nothing has run */
    int64_t last_end_ns;
    double busy_ns;
    bool has_estimates;
    bool is_shared; /* another process has held memory on it */
    bool has_turns; /* and has run in the middle of the job's kernels */

    uint64_t launches;
    uint64_t graph_launches;
    uint64_t side_launches; /* on another stream than most */
    uint64_t top_mhz;
    uint64_t utilization; /* of the latest NVML sample */
};

#endif

/* What one GPU was doing at each moment, and why it was idle.
 *
 * The host's calls wait here in a queue, so that what is learnt later can be used for them: a timed
 * sample, CUPTI's record, the synchronization that ends a stretch, or that a step was warm-up. When
 * the queue is full, its older half is settled:
 *
 *   gpu_estimate.c    gives each call that CUPTI did not record a run on the GPU
 *   step_detection.c  finds steps where no optimizer marks them
 *   idle_causes.c     walks along calls and runs together, and puts each moment in its part */
#ifndef KL_MODEL_TIME_TIMELINE_H
#define KL_MODEL_TIME_TIMELINE_H

#include "decoder/model/run/warm_up.h"
#include "decoder/model/time/durations.h"
#include "decoder/model/time/step_breakdown.h"

/* On an H200, NVML counts about this much for each launch beyond the kernel's own time. It is also
 * the gap between two queued kernels. */
#define KL_SPACING_NS 1300

enum kl_call_flag {
    KL_CALL_BLOCKS = 1 << 0,     /* the host waits for the GPU in it */
    KL_CALL_DRAINS = 1 << 1,     /* the main stream is empty when it returns */
    KL_CALL_ATTACHED = 1 << 2,   /* the wait that belongs to the copy before it */
    KL_CALL_OVERLAPS = 1 << 3,   /* its work is on another stream than most */
    KL_CALL_BACKGROUND = 1 << 4, /* its thread launches no kernels */
    KL_CALL_TRACED = 1 << 5,     /* CUPTI was on */
    KL_CALL_MATCHED = 1 << 6,    /* and its record has come */
};

struct kl_call {
    int64_t begin_ns;
    int64_t end_ns;
    uint32_t group;
    uint32_t correlation;
    uint8_t role;
    uint8_t flags;
};

#define KL_NOT_SUBMITTED INT64_MIN

struct kl_gpu_interval {
    int64_t start_ns;
    int64_t end_ns;
    int64_t submitted_ns;
    uint32_t group;
    uint8_t category;
    bool is_exact;
};

struct kl_period {
    int64_t end_ns;
    int64_t lag_ns; /* how much later the GPU got there */
    uint64_t step;  /* its number, if it is one whole step */
    double launches;
    uint8_t time_class;
    bool drops_all;
};

/* One counter sample, over the time since the one before. */
struct kl_counter_window {
    int64_t start_ns;
    int64_t end_ns;
    int64_t lag_ns;
    double busy_ns; /* NAN if unknown */
    double calls;   /* that gave the GPU work */
    uint64_t mhz;
    uint64_t throttle_reasons;
    bool is_alone; /* no other process is seen to hold memory */
};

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

struct kl_time_totals {
    double category_ns[KL_TIME_CATEGORIES];
    double launches; /* of kernels and graphs */
    double timed_launches;
    double drains;
    struct kl_steps steps;

    /* Over the counter samples that lie wholly within the book. */
    double read_ns;
    double counted_ns; /* those that say how busy the GPU was */
    double counted_busy_ns;
    double compared_ns; /* those in which all work was timed */
    double surplus_ns;  /* by how much they exceed the most that it can have taken */
    double alone_ns;
    struct kl_throttling throttled;
};

struct kl_estimator {
    int64_t free_ns;
    int64_t stretch_start_ns; /* of the run of periods in one book that is under way */
    uint8_t stretch_class;
    double level; /* the latest that counter samples gave; 0 before any */
};

enum kl_lead_kind {
    KL_LEAD_SYNCS,
    KL_LEAD_ALLOCATOR,
    KL_LEADS,
};

/* How far ahead of the GPU the host would be, but for one kind of call. */
struct kl_lead {
    double ns;
    uint32_t group;
};

/* The end of a step of the launch pattern, which the host has passed and the GPU has not. */
struct kl_step_boundary {
    int64_t gpu_ns;
    double launches;
};

struct kl_sweep {
    int64_t now_ns;
    int64_t busy_until_ns[KL_BUSY_CATEGORIES];
    uint32_t copy_group;
    double usual_run_ns;
    int64_t host_ns; /* when the last call returned */
    uint32_t last_group;
    uint32_t last_launch;
    bool in_streak; /* of launches with no pause or wait between */
    bool streak_is_long;
    struct kl_lead lead[KL_LEADS];
    struct kl_step step;
    bool step_is_whole;
    uint64_t boundaries;
    int64_t submitted_until_ns; /* when the kernel that was last submitted ends */
};

/* Told of each run, in the order of their starts. */
typedef void kl_interval_observer(void *context, unsigned device, const struct kl_gpu_interval *run,
                                  const struct kl_call_group *group);

struct kl_timeline {
    unsigned device;
    kl_interval_observer *on_interval; /* may be NULL */
    void *context;
    const struct kl_names *names;
    unsigned multiprocessors;
    struct kl_table groups;
    struct kl_table durations;
    struct kl_table graph_generations;

    KL_LIST(struct kl_call) calls;
    KL_LIST(struct kl_gpu_interval) runs;
    KL_LIST(struct kl_period) periods;
    KL_LIST(struct kl_counter_window) readings;
    KL_LIST(struct kl_step_boundary) boundaries_ahead;
    uint64_t flushed_calls;
    uint32_t *call_by_correlation; /* a call's number, in its low bits */
    uint32_t last_correlation;
    KL_LIST(struct kl_record) early_runs; /* told of before their call had returned */
    size_t run_limit;
    uint32_t batch;

    bool is_profile;
    bool is_traced;
    bool has_steps;
    bool period_is_whole;
    bool is_shed;
    uint64_t boundary_call; /* the call that opens a step, where there are none of an optimizer's */
    uint64_t main_stream;
    unsigned main_stream_votes;
    uint64_t side_launches;
    uint32_t last_thread;
    int64_t read_ns;
    double unread_calls;
    struct kl_estimator estimator;
    struct kl_sweep sweep;

    /* The results. */
    struct kl_time_totals totals[KL_TIME_CLASSES];
    int64_t first_start_ns; /* after last_end_ns while nothing has run */
    int64_t last_end_ns;
    double busy_ns;
    bool has_estimates;
    uint64_t top_mhz;
};

/* What the model knows of a call beyond its record. */
struct kl_call_context {
    uint32_t stack;
    uint32_t range;
    bool is_background;
};

void kl_timeline_init(struct kl_timeline *timeline, const struct kl_trace *trace, unsigned device,
                      bool is_traced);
void kl_timeline_free(struct kl_timeline *timeline);

/* Work, synchronizations and driver memory that ran. A copy has been classified. */
void kl_timeline_call(struct kl_timeline *timeline, const struct kl_event *event,
                      struct kl_call_context context);
void kl_timeline_input(struct kl_timeline *timeline, int64_t begin_ns, int64_t end_ns,
                       uint32_t stack, enum kl_awaited awaited);
void kl_timeline_instantiate(struct kl_timeline *timeline, uint64_t executable);

/* For a timed copy, `record` is the call's, classified. */
void kl_timeline_timing(struct kl_timeline *timeline, const struct kl_event *timing,
                        const struct kl_record *record);
void kl_timeline_activity(struct kl_timeline *timeline, const struct kl_event *event);
void kl_timeline_sample(struct kl_timeline *timeline, const struct kl_event *event);

/* `step` is 0 unless an optimizer's mark ends the period. */
void kl_timeline_end_period(struct kl_timeline *timeline, const struct kl_steady *steady,
                            enum kl_period_end end, uint64_t step);
void kl_timeline_finish(struct kl_timeline *timeline);

#endif

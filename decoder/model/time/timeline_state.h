/* A timeline's queues, and what its passes carry from one flush to the next. For this folder alone.
 */
#ifndef KL_MODEL_TIME_TIMELINE_STATE_H
#define KL_MODEL_TIME_TIMELINE_STATE_H

#include "decoder/model/time/graphs.h"
#include "decoder/model/time/timeline.h"

/* On an H200, NVML counts about this much for each launch beyond the kernel's own time. It is also
 * the gap between two queued kernels. */
#define KL_SPACING_NS 1300

enum kl_call_flag {
    KL_CALL_BLOCKS = 1 << 0,     /* the CPU waits for the GPU in this call */
    KL_CALL_DRAINS = 1 << 1,     /* the main stream is empty when it returns */
    KL_CALL_ATTACHED = 1 << 2,   /* the sync that belongs to the copy before it */
    KL_CALL_OVERLAPS = 1 << 3,   /* its work is on another stream than most */
    KL_CALL_BACKGROUND = 1 << 4, /* its thread launches no kernels */
    KL_CALL_TRACED = 1 << 5,     /* CUPTI was on */
    KL_CALL_MATCHED = 1 << 6,    /* and CUPTI's record has come */
    KL_CALL_OFF_THREAD = 1 << 7, /* the thread waits while another makes the call */
};

struct kl_call {
    int64_t begin_ns;
    int64_t end_ns;
    uint32_t group;
    uint32_t correlation;
    uint8_t role;
    uint8_t flags;
};

struct kl_period {
    int64_t lag_ns; /* how much later the GPU got there */
    struct kl_period_end end;
    double launches;
    uint8_t time_class;
};

/* One NVML sample, over the time since the one before. */
struct kl_nvml_window {
    int64_t start_ns;
    int64_t end_ns;
    int64_t lag_ns;
    double busy_ns;                 /* NAN if unknown */
    double calls;                   /* that gave the GPU work */
    double activity[KL_ACTIVITIES]; /* shares of the time; NAN if unknown */
    uint64_t mhz;
    uint64_t throttle_reasons;
    bool is_alone; /* no other process is seen to hold memory */
};

struct kl_estimator {
    int64_t free_ns;
    int64_t stretch_start_ns; /* of the current series of periods in one time class */
    uint8_t stretch_class;
    double level; /* the latest that NVML samples gave; 0 before any */
};

enum kl_run_ahead_kind {
    KL_RUN_AHEAD_SYNCS,
    KL_RUN_AHEAD_ALLOCATOR,
    KL_RUN_AHEAD_KINDS,
};

/* How far ahead of the GPU the CPU would be running, but for one kind of call. */
struct kl_run_ahead {
    double ns;
    uint32_t group;
};

struct kl_sweep {
    int64_t now_ns;
    int64_t busy_until_ns[KL_BUSY_CATEGORIES];
    uint32_t copy_group;
    double usual_interval_ns;
    int64_t host_ns; /* when the last call returned */
    uint32_t last_group;
    uint32_t last_launch;
    bool in_streak; /* of launches with no pause or sync between */
    bool streak_is_long;
    struct kl_run_ahead run_ahead[KL_RUN_AHEAD_KINDS];
    struct kl_step period; /* the one that the GPU is in */
    struct kl_step step;   /* the steady periods of this step so far */
    double stretch_ns;     /* of idle time since the last call, for one group */
    uint32_t stretch_group;
    uint8_t step_class;
    bool step_is_spoiled;
};

struct kl_timeline {
    struct kl_device_time time; /* the results */
    unsigned device;
    kl_interval_observer *on_interval; /* may be NULL */
    void *context;
    const struct kl_names *names;
    unsigned multiprocessors;
    struct kl_table durations;
    struct kl_graphs graphs;

    KL_LIST(struct kl_call) calls;
    KL_LIST(struct kl_gpu_interval) intervals;
    KL_LIST(struct kl_period) periods;
    KL_LIST(struct kl_nvml_window) readings;
    uint64_t flushed_calls;
    uint32_t *call_by_correlation; /* a call's number, in its low bits */
    uint32_t last_correlation;
    KL_LIST(struct kl_record) early_activities; /* recorded before their call had returned */
    size_t interval_limit;
    uint32_t batch;

    const struct kl_source *source;
    bool is_traced;
    bool is_steady; /* the open period, as of the latest message */
    const struct kl_outline *outline;
    int64_t traced_until_ns; /* while CUPTI is off after having been on; or else 0 */
    uint64_t main_stream;
    unsigned main_stream_votes;
    uint32_t last_thread;
    bool knows_owners; /* of the GPU's memory */
    bool seemed_shared;
    int64_t read_ns;
    double unread_calls;
    struct kl_estimator estimator;
    struct kl_sweep sweep;
};

/* One for each function of timeline_feed.h. */
enum kl_message_kind {
    KL_MESSAGE_CALL,
    KL_MESSAGE_EVENT,
    KL_MESSAGE_TIMING,
    KL_MESSAGE_INPUT,
    KL_MESSAGE_COUNTED,
    KL_MESSAGE_TRACING,
    KL_MESSAGE_PERIOD_END,
};

struct kl_counted_length {
    struct kl_call_key key;
    double ns;
};

struct kl_tracing {
    bool is_on;
    int64_t since_ns;
};

struct kl_timeline_message {
    struct kl_timeline *timeline;
    enum kl_message_kind kind;
    bool is_steady;
    struct kl_call_context context;
    union {
        struct kl_event event;
        struct kl_input_wait wait;
        struct kl_counted_length counted;
        struct kl_tracing tracing;
        struct kl_period_end end;
    };
};

void kl_timeline_take(const struct kl_timeline_message *message);

#endif

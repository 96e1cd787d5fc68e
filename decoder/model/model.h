/* Everything that is learnt about one process, in one pass over its trace. Memory grows with the
 * names and the live allocations, not with the events. */
#ifndef KL_MODEL_MODEL_H
#define KL_MODEL_MODEL_H

#include "decoder/model/chart_series.h"
#include "decoder/model/kernels/counters.h"
#include "decoder/model/memory/address_kinds.h"
#include "decoder/model/memory/driver_churn.h"
#include "decoder/model/memory/event_log.h"
#include "decoder/model/memory/gc_bursts.h"
#include "decoder/model/memory/growth.h"
#include "decoder/model/memory/private_pools.h"
#include "decoder/model/memory/replay_script.h"
#include "decoder/model/memory/untracked.h"
#include "decoder/model/memory/usage_series.h"
#include "decoder/model/run/forward_passes.h"
#include "decoder/model/run/last_activity.h"
#include "decoder/model/run/recorder_cost.h"
#include "decoder/model/run/thread_ranges.h"
#include "decoder/model/time/timeline.h"

enum {
    KL_MAX_UNFINISHED = 8
};

/* Calls that failed, were captured or had not returned are counted apart from those that ran. */
struct kl_counts {
    uint64_t events;
    uint64_t launches;
    uint64_t graph_launches;
    uint64_t shed_launches; /* of both, which the budget only counted */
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

/* The last request for memory that was finally refused, by PyTorch or by the driver. */
struct kl_failed_alloc {
    bool happened;
    bool by_driver;
    int64_t ns;
    uint64_t bytes;
    uint32_t stack;
    uint32_t native_stack; /* of the driver's caller */
    uint64_t work_done;
    uint64_t launches_before; /* of kernels and graphs */
    uint64_t steps_before;
    uint64_t allocs_before;
    uint64_t steps_with_one; /* how many steps have had a refusal */
};

struct kl_device_model {
    unsigned index;
    uint64_t total_bytes; /* 0 if unknown */
    struct kl_cache cache;
    struct kl_replay_script script;
    struct kl_untracked untracked;
    struct kl_growth growth;
    struct kl_passes passes;
    struct kl_table bursts;
    struct kl_pools pools;
    struct kl_table workspaces;
    struct kl_event_log event_log;
    uint64_t allocs;          /* from the cache */
    uint64_t peak_held_bytes; /* from the driver, until the cache is first used */
    struct kl_churn churn;
    struct kl_timeline timeline;
    struct kl_counters counters;
    struct kl_charts charts;
    bool series_is_stale;
    struct kl_failed_alloc failed_alloc;
    struct kl_failed_alloc earlier_failed_alloc; /* to go back to, if a retry succeeds */
    uint64_t launches;
    uint64_t graph_launches;
    bool holds_context;
    uint64_t utilization;        /* of the latest sample */
    uint32_t first_stack;        /* of the first call that took memory here, or made a context */
    double memory_fraction;      /* 0 if none was set */
    uint64_t peak_process_bytes; /* from samples; 0 if unknown */
};

/* A moment that the user has named. */
struct kl_when {
    enum {
        KL_WHEN_IT_MATTERS, /* the failure, or else the peak */
        KL_WHEN_PEAK,
        KL_WHEN_OOM,
        KL_WHEN_END,
        KL_WHEN_STEP,
        KL_WHEN_TIME,
    } kind;
    uint64_t step;
    int64_t ns;
};

typedef void kl_progress(void *context, double share);
struct kl_model;

/* All may be zero. */
struct kl_model_options {
    struct kl_when when;
    bool keeps_event_logs;  /* not together with a step or a time */
    bool ignores_time;      /* leaves the timelines empty */
    size_t drawn_blocks;    /* the most that each film keeps; with 0, nothing is drawn */
    struct kl_sites *sites; /* for the films */
    kl_progress *progress;
    /* Once the model has taken in an event that happened. */
    void (*on_event)(void *context, const struct kl_model *model, const struct kl_event *event);
    kl_interval_observer *on_interval;
    void *context;
};

struct kl_model {
    struct kl_trace *trace;
    struct kl_model_options options;
    struct kl_counts counts;
    int64_t first_ns;
    int64_t last_ns;
    int64_t last_work_ns;
    struct kl_steady steady;
    struct kl_recorder_cost recorder_cost;
    struct kl_last_activity last_activity;
    struct kl_device_model *device[KL_MAX_DEVICES];
    struct kl_driver_memory driver_memory;
    bool driver_memory_has_gap;
    kl_addresses addresses;
    struct kl_threads threads;
    double held_ns; /* by counters mode */
    bool knows_mode;
    bool is_traced;       /* by CUPTI, at this point */
    uint32_t settings[2]; /* string ids: the allocator's first, and its latest if it changed */
    struct kl_conf conf;  /* what they have come to */
    unsigned release;     /* of PyTorch */
    bool uses_legacy_ipc;
    bool follows_collector;
    uint64_t first_step; /* the numbers of the window's first and last steps */
    uint64_t last_step;
    int64_t second_step_ns;
    uint32_t round; /* backward passes, or steps where there are none */
    uint64_t backward_passes;
    uint64_t captures;
    uint64_t open_captures;
    int64_t loaded_ns; /* the latest new kernel, graph or context */
    size_t unfinished_count;
    struct kl_event unfinished[KL_MAX_UNFINISHED];

    KL_LIST(int64_t) steps_ns; /* only with transcripts */
    int64_t mark_after_ns;
    bool state_is_unknown;
    bool awaits_first_event;
    uint32_t *kernel_stack; /* by kernel id: 0 if not seen, else its latest known stack plus one */
};

/* Reads the trace to its end. */
struct kl_model *kl_model_build(struct kl_trace *trace, struct kl_model_options options);
void kl_model_free(struct kl_model *model);

static inline uint64_t kl_all_launches(const struct kl_counts *counts)
{
    return counts->launches + counts->graph_launches + counts->shed_launches;
}

/* A clock that stands still while the job does: launches and allocations in the window so far. */
static inline uint64_t kl_work_done(const struct kl_model *model)
{
    const struct kl_counts *counts = &model->counts;
    return kl_all_launches(counts) + counts->tensor_allocs + counts->driver_allocs;
}

/* From the driver, and resident. */
static inline uint64_t kl_held_bytes(const struct kl_model *model,
                                     const struct kl_device_model *device)
{
    return model->driver_memory.bytes[device->index] -
           model->driver_memory.managed_bytes[device->index];
}

static inline uint32_t kl_settings_id(const struct kl_model *model)
{
    return model->settings[model->settings[1] != 0];
}

/* The allocator's latest settings, or NULL if it had none. */
static inline const char *kl_settings(const struct kl_model *model)
{
    return kl_string(&model->trace->names, kl_settings_id(model));
}

#endif

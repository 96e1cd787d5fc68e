/* The state of the pass that builds a model. Only the files of this folder's top include it. */
#ifndef KL_MODEL_BUILDER_H
#define KL_MODEL_BUILDER_H

#include "decoder/model/memory/address_kinds.h"
#include "decoder/model/model.h"
#include "decoder/model/run/forward_passes.h"
#include "decoder/model/time/timeline_feed.h"

struct kl_device_builder {
    struct kl_device_model model; /* points to the next four */
    struct kl_device_memory memory;
    struct kl_device_time *time; /* the timeline's, until the feed is closed */
    struct kl_counters counters;
    struct kl_charts charts;

    struct kl_timeline *timeline;
    uint64_t launches; /* these three then go to `time` */
    uint64_t graph_launches;
    uint64_t utilization;
    struct kl_passes passes;
    struct kl_table workspaces;
    uint64_t allocs; /* from the cache */
    bool series_is_stale;
    struct kl_failed_alloc earlier_failed_alloc; /* restored if a retry succeeds */
};

/* The range around an optimizer's step(). */
struct kl_step_range {
    uint32_t thread; /* 0 outside one */
    bool is_awaited;
    uint64_t depth;
};

struct kl_builder {
    struct kl_model model; /* points to the next three */
    struct kl_run run;
    struct kl_process_memory memory;
    struct kl_device_builder *device[KL_MAX_DEVICES];

    struct kl_trace *trace;
    struct kl_model_options options;
    struct kl_timeline_feed *feed;
    kl_addresses addresses;
    struct kl_step_end drawn_step;
    struct kl_step_range step_range;
    bool knows_mode;
    bool reads_on_own_thread;
    uint64_t captures;
    uint64_t open_captures;
    int64_t loaded_ns; /* the latest new kernel, graph or context */
    int64_t driven_ns; /* the latest call of a thread that launches */
    uint32_t driving_stack;
    int64_t mark_after_ns;
    bool awaits_first_event;
    uint8_t *kernel_role;   /* by kernel id; see apply_ending.c */
    uint32_t *kernel_stack; /* by kernel id: 0 if not seen, else its latest known stack plus one */
};

struct kl_builder *kl_builder_new(struct kl_trace *trace, struct kl_model_options options);

/* The model's own pass, which follows the outline's. */
struct kl_pass *kl_builder_pass(struct kl_builder *builder);

/* After the last event, for the GPUs' times. */
void kl_builder_finish_timelines(struct kl_builder *builder);

struct kl_device_builder *kl_add_device(struct kl_builder *builder, unsigned index);

/* Calls with no known device count as device 0's, which is right for nearly every job. */
static inline struct kl_device_builder *kl_device_of(struct kl_builder *builder, unsigned index)
{
    if (index >= KL_MAX_DEVICES)
        index = 0;
    if (__builtin_expect(builder->device[index] != NULL, 1))
        return builder->device[index];
    return kl_add_device(builder, index);
}

#define KL_EACH_DEVICE(builder, name)                                       \
    for (struct kl_device_builder **slot = (builder)->device, *name = NULL; \
         slot < (builder)->device + KL_MAX_DEVICES; slot++)                 \
        if (((name) = *slot))

#endif

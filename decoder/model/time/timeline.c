/* Fills a timeline's queues. */
#include "decoder/model/time/timeline.h"

#include <math.h>
#include <stdlib.h>

#include "decoder/base/units.h"
#include "decoder/model/time/flush.h"
#include "decoder/model/time/graph_time.h"

/* Plain utilization is an average over a period of NVML's own, which may have ended this long ago.
 */
#define UTILIZATION_LAG_NS (400 * KL_MS)
/* A framework's blocking copy is a copy and then, at once, a sync. */
#define MAX_ATTACHED_GAP_NS (100 * KL_US)
#define MAX_LENGTH_NS (1LL << 56)

enum {
    /* At least half of this is seen ahead: a quarter second of calls on the fastest CPU. */
    QUEUE_LIMIT = 1 << 17,
    CORRELATION_SLOTS = 1 << 20,
    MAX_STREAM_VOTES = 64,
    USUAL_MULTIPROCESSORS = 100,
    /* The driver stages a smaller CPU-to-GPU copy and returns without waiting. */
    STAGED_BYTES = 1 << 20,
    LEAST_NEIGHBOUR_BYTES = 128 << 20, /* no context is smaller */
};

struct kl_timeline *kl_timeline_new(const struct kl_trace *trace, const struct kl_outline *outline,
                                    unsigned device, kl_interval_observer *on_interval,
                                    void *context)
{
    struct kl_timeline *timeline = kl_new(1, sizeof *timeline);
    const struct kl_names *names = &trace->names;
    const struct kl_device *properties = kl_device(names, device);
    timeline->device = device;
    timeline->names = names;
    timeline->outline = outline;
    timeline->time.sampled_stalls = KL_TABLE_OF(struct kl_sampled_stall);
    timeline->multiprocessors = properties && properties->multiprocessors
                                    ? properties->multiprocessors
                                    : USUAL_MULTIPROCESSORS;
    timeline->time.groups = KL_CALL_GROUPS;
    timeline->durations = KL_DURATIONS;
    kl_graphs_init(&timeline->graphs, names);
    timeline->interval_limit = QUEUE_LIMIT;
    timeline->source = &trace->source;
    timeline->on_interval = on_interval;
    timeline->context = context;
    timeline->time.first_start_ns = INT64_MAX;
    /* Index 0 stands for time that has no call group. */
    kl_call_group_of(&timeline->time.groups, names, (struct kl_call_key){.role = KL_ROLE_INPUT});
    return timeline;
}

void kl_timeline_free(struct kl_timeline *timeline)
{
    kl_table_free(&timeline->time.groups);
    kl_table_free(&timeline->durations);
    kl_graphs_free(&timeline->graphs);
    free(timeline->time.late_edges.item);
    free(timeline->calls.item);
    free(timeline->intervals.item);
    free(timeline->early_activities.item);
    free(timeline->periods.item);
    free(timeline->readings.item);
    kl_table_free(&timeline->time.sampled_stalls);
    free(timeline->call_by_correlation);
    free(timeline);
}

struct kl_device_time *kl_timeline_results(struct kl_timeline *timeline)
{
    return &timeline->time;
}

static void take_tracing(struct kl_timeline *timeline, struct kl_tracing tracing)
{
    timeline->traced_until_ns = timeline->is_traced && !tracing.is_on ? tracing.since_ns : 0;
    timeline->is_traced = tracing.is_on;
}

static uint8_t copy_traits(uint64_t direction, unsigned flags)
{
    if (direction != KL_COPY_TO_DEVICE && direction != KL_COPY_TO_HOST)
        return 0;
    return (direction == KL_COPY_TO_HOST ? KL_TO_HOST : KL_TO_DEVICE) |
           (flags & KL_PAGEABLE ? KL_IS_PAGEABLE : 0);
}

static KL_ALWAYS_INLINE struct kl_call_key name_of(const struct kl_timeline *timeline,
                                                   const struct kl_record *record, uint32_t stack)
{
    struct kl_call_key name = {.role = (uint8_t)(record->kind - KL_LAUNCH), .stack = stack};
    if (record->kind == KL_LAUNCH) {
        name.what = (uint32_t)record->field[KL_LAUNCH_KERNEL];
        name.shared_units = kl_shared_units(record->field[KL_LAUNCH_KERNEL] >> 32);
        name.size = record->field[KL_LAUNCH_GRID];
        name.block = record->field[KL_LAUNCH_BLOCK];
    } else if (record->kind == KL_GRAPH) {
        name.what = kl_graph_identity(&timeline->graphs, record->field[KL_GRAPH_EXECUTABLE]);
    } else if (record->kind == KL_COPY || record->kind == KL_MEMSET) {
        name.size = record->field[KL_BYTES];
        name.traits = record->kind == KL_COPY ? copy_traits(record->op, record->flags) : 0;
    } else if (record->kind == KL_SYNC) {
        name.role = KL_ROLE_WAIT;
    } else {
        name.role = KL_ROLE_MEMORY;
        name.traits = record->kind == KL_DRIVER_FREE ? KL_RELEASES : 0;
    }
    return name;
}

static inline void vote_for_stream(struct kl_timeline *timeline, uint64_t stream)
{
    if (!timeline->main_stream_votes)
        timeline->main_stream = stream;
    timeline->time.side_launches += stream != timeline->main_stream;
    if (stream != timeline->main_stream)
        timeline->main_stream_votes--;
    else if (timeline->main_stream_votes < MAX_STREAM_VOTES)
        timeline->main_stream_votes++;
}

static inline uint8_t waiting_flags(const struct kl_record *record, const struct kl_call_key *name,
                                    bool on_main_stream)
{
    uint8_t drains = on_main_stream ? KL_CALL_DRAINS : 0;
    if (record->kind == KL_DRIVER_FREE)
        return record->op == KL_SPACE_DEVICE ? KL_CALL_DRAINS : 0;
    if (record->kind == KL_SYNC && record->op != KL_SYNC_STREAM)
        return KL_CALL_BLOCKS | (record->op == KL_SYNC_CONTEXT ? KL_CALL_DRAINS : 0);
    if (record->kind == KL_SYNC)
        return KL_CALL_BLOCKS | drains;
    bool is_pageable = name->traits & KL_IS_PAGEABLE;
    if (record->kind != KL_COPY || !name->traits || (record->flags & KL_ASYNC && !is_pageable))
        return 0;
    bool is_staged = is_pageable && name->traits & KL_TO_DEVICE && name->size < STAGED_BYTES;
    return KL_CALL_BLOCKS | (is_staged ? 0 : drains);
}

/* Two calls never share a native stack, and either may lack its own. */
static struct kl_call *copy_waited_for(struct kl_timeline *timeline, const struct kl_event *event,
                                       uint32_t stack)
{
    struct kl_call *last =
        timeline->calls.count ? &timeline->calls.item[timeline->calls.count - 1] : NULL;
    if (!last || last->role != KL_ROLE_COPY || event->record.op != KL_SYNC_STREAM ||
        event->thread != timeline->last_thread ||
        event->ns - event->duration_ns - last->end_ns > MAX_ATTACHED_GAP_NS)
        return NULL;
    const struct kl_call_key *copy = &kl_call_group_at(&timeline->time.groups, last->group)->name;
    bool is_same_line = copy->stack == stack || !stack || kl_is_native(timeline->names, stack);
    return copy->traits && is_same_line ? last : NULL;
}

static struct kl_call *call_of(struct kl_timeline *timeline, uint32_t correlation)
{
    if (!correlation || !timeline->call_by_correlation)
        return NULL;
    uint32_t index = timeline->call_by_correlation[correlation % CORRELATION_SLOTS] -
                     (uint32_t)timeline->flushed_calls;
    return index < timeline->calls.count && timeline->calls.item[index].correlation == correlation
               ? &timeline->calls.item[index]
               : NULL;
}

/* A graph's nodes each get a call group of their own, under the stack that captured the node, or
 * else the one that launched the graph. */
static uint32_t group_of_activity(struct kl_timeline *timeline, const struct kl_record *record,
                                  const struct kl_call *call)
{
    if (call && call->role != KL_ROLE_GRAPH)
        return call->group;
    const struct kl_call_key *launch =
        &kl_call_group_at(&timeline->time.groups, call ? call->group : 0)->name;
    struct kl_call_key name = {.role = record->op,
                               .stack = launch->stack,
                               .range = launch->range,
                               .size = record->field[KL_BYTES]};
    if (record->op == KL_WORK_KERNEL) {
        name.what = (uint32_t)record->field[KL_LAUNCH_KERNEL];
        name.shared_units = kl_shared_units(record->field[KL_LAUNCH_KERNEL] >> 32);
        name.block = record->field[KL_LAUNCH_BLOCK];
    } else if (record->op == KL_WORK_COPY) {
        name.traits = copy_traits(record->field[KL_WORK_DIRECTION], record->flags);
    }
    name.traits |= call ? KL_IN_GRAPH : 0;
    if (call)
        kl_graph_match_node(&timeline->graphs, launch->what, record->sequence, &name);
    return kl_call_group_of(&timeline->time.groups, timeline->names, name);
}

/* Graphs give very many GPU intervals for few calls. */
static void flush_older_intervals(struct kl_timeline *timeline)
{
    int64_t middle_ns = timeline->intervals.item[timeline->intervals.count / 2].start_ns;
    size_t count = 0;
    while (count < timeline->calls.count && timeline->calls.item[count].end_ns <= middle_ns)
        count++;
    /* A call whose GPU record is still to come must stay in the queue, to be matched with that
     * record. */
    while (count && !(timeline->calls.item[count - 1].flags & KL_CALL_MATCHED))
        count--;
    if (count > 1)
        kl_flush_calls(timeline, count - 1, false);
    timeline->interval_limit =
        timeline->intervals.count < QUEUE_LIMIT / 2 ? QUEUE_LIMIT : 2 * timeline->intervals.count;
}

static void push_interval(struct kl_timeline *timeline, const struct kl_record *record)
{
    if (timeline->intervals.count >= timeline->interval_limit)
        flush_older_intervals(timeline);
    struct kl_call *call = call_of(timeline, record->sequence);
    uint32_t group = group_of_activity(timeline, record, call);
    int64_t start_ns = (int64_t)record->field[KL_WORK_START];
    /* CUPTI gives every node of a graph that is running as it stops an end from long after. */
    if (call && call->role == KL_ROLE_GRAPH && timeline->traced_until_ns &&
        start_ns + (int64_t)record->field[KL_WORK_NS] > timeline->traced_until_ns)
        return;
    *KL_PUSH(&timeline->intervals) = (struct kl_gpu_interval){
        .start_ns = start_ns,
        .end_ns = start_ns + (int64_t)record->field[KL_WORK_NS],
        .submitted_ns = call ? kl_submitted_ns(call) : KL_NOT_SUBMITTED,
        .group = group,
        .category = kl_category_of(&kl_call_group_at(&timeline->time.groups, group)->name),
        .is_exact = true,
    };
    if (call)
        call->flags |= KL_CALL_MATCHED;
}

static void push_early_activities(struct kl_timeline *timeline)
{
    for (size_t index = 0; index < timeline->early_activities.count; index++)
        push_interval(timeline, &timeline->early_activities.item[index]);
    timeline->early_activities.count = 0;
}

static void index_by_correlation(struct kl_timeline *timeline, uint32_t correlation)
{
    if (!timeline->call_by_correlation)
        timeline->call_by_correlation = kl_new(CORRELATION_SLOTS, sizeof(uint32_t));
    timeline->call_by_correlation[correlation % CORRELATION_SLOTS] =
        (uint32_t)(timeline->flushed_calls + timeline->calls.count);
    timeline->last_correlation = correlation;
}

static KL_ALWAYS_INLINE void push_call(struct kl_timeline *timeline, struct kl_call call)
{
    if (timeline->calls.count >= QUEUE_LIMIT)
        kl_flush_calls(timeline, QUEUE_LIMIT / 2, false);
    if (call.correlation)
        index_by_correlation(timeline, call.correlation);
    *KL_PUSH(&timeline->calls) = call;
    if (timeline->early_activities.count && call.role <= KL_ROLE_MEMSET)
        push_early_activities(timeline);
}

static inline void take_call(struct kl_timeline *timeline, const struct kl_event *event,
                             struct kl_call_context context)
{
    const struct kl_record *record = &event->record;
    struct kl_call_key name = name_of(timeline, record, context.stack);
    bool is_work = kl_kind_is_work(record->kind);
    name.range = is_work ? context.range : 0;
    if (name.role <= KL_ROLE_GRAPH)
        vote_for_stream(timeline, record->field[KL_STREAM]);
    bool on_main_stream = record->field[KL_STREAM] == timeline->main_stream;
    struct kl_call call = {
        .begin_ns = event->ns - event->duration_ns,
        .end_ns = event->ns,
        .correlation = is_work ? record->sequence : 0,
        .role = name.role,
        .flags = (on_main_stream ? 0 : KL_CALL_OVERLAPS) |
                 (timeline->is_traced ? KL_CALL_TRACED : 0) |
                 (context.is_background ? KL_CALL_BACKGROUND : 0),
    };
    if (name.role > KL_ROLE_GRAPH)
        call.flags |= waiting_flags(record, &name, on_main_stream);
    if (context.awaited_since_ns) {
        call.begin_ns = context.awaited_since_ns;
        call.flags =
            (call.flags & KL_CALL_TRACED) | KL_CALL_BLOCKS | KL_CALL_DRAINS | KL_CALL_OFF_THREAD;
    }
    struct kl_call *copy =
        name.role == KL_ROLE_WAIT ? copy_waited_for(timeline, event, context.stack) : NULL;
    if (copy) {
        copy->flags |= KL_CALL_BLOCKS;
        call.flags |= KL_CALL_ATTACHED;
    }
    call.group =
        copy ? copy->group : kl_call_group_of(&timeline->time.groups, timeline->names, name);
    timeline->unread_calls += is_work;
    timeline->last_thread = event->thread;
    push_call(timeline, call);
}

static void take_input(struct kl_timeline *timeline, struct kl_input_wait wait)
{
    struct kl_call_key name = {.role = KL_ROLE_INPUT, .stack = wait.stack, .what = wait.awaited};
    push_call(timeline,
              (struct kl_call){wait.begin_ns, wait.end_ns,
                               kl_call_group_of(&timeline->time.groups, timeline->names, name),
                               .role = KL_ROLE_INPUT});
}

static void take_timing(struct kl_timeline *timeline, const struct kl_event *timed_call)
{
    struct kl_call_key name = name_of(timeline, &timed_call->record, timed_call->record.stack);
    kl_durations_take_timing(&timeline->durations, &name, timed_call);
}

static void take_activity(struct kl_timeline *timeline, const struct kl_event *event)
{
    const struct kl_record *record = &event->record;
    if (record->op > KL_WORK_MEMSET || record->op == KL_WORK_GRAPH ||
        record->field[KL_WORK_NS] > MAX_LENGTH_NS)
        return;
    if (!kl_provides(timeline->source, KL_EXACT_GPU_TIMES) &&
        timeline->early_activities.count < QUEUE_LIMIT / 2 &&
        (int32_t)(record->sequence - timeline->last_correlation) > 0 &&
        !call_of(timeline, record->sequence))
        *KL_PUSH(&timeline->early_activities) = *record;
    else
        push_interval(timeline, record);
}

/* The launch's call group is made now, while launch configurations are still told apart. */
static void take_counted(struct kl_timeline *timeline, const struct kl_call_key *key, double ns)
{
    kl_durations_learn(&timeline->durations, key, ns);
    kl_call_group_of(&timeline->time.groups, timeline->names, *key);
}

static double share_of(uint64_t field)
{
    return field == KL_UNKNOWN ? NAN : fmin((double)field / KL_WHOLE_SHARE, 1);
}

static void take_sample(struct kl_timeline *timeline, const struct kl_event *event)
{
    const uint64_t *field = event->record.field;
    bool has_activity = field[KL_SAMPLE_GRAPHICS_ACTIVITY] != KL_UNKNOWN;
    uint64_t share = field[has_activity ? KL_SAMPLE_GRAPHICS_ACTIVITY : KL_SAMPLE_GPU_UTILIZATION];
    uint64_t used = field[KL_SAMPLE_USED_BYTES];
    uint64_t own = field[KL_SAMPLE_PROCESS_BYTES];
    double length_ns = (double)(event->ns - timeline->read_ns);
    bool knows_owners = used != KL_UNKNOWN && own != KL_UNKNOWN;
    bool is_alone = knows_owners && used < own + LEAST_NEIGHBOUR_BYTES;
    /* The two figures are read apart, so one sample may catch an allocation between them. */
    timeline->time.is_shared |= knows_owners && !is_alone && timeline->seemed_shared;
    timeline->seemed_shared = knows_owners && !is_alone;
    timeline->knows_owners |= knows_owners;
    if (timeline->read_ns && length_ns > 0)
        *KL_PUSH(&timeline->readings) = (struct kl_nvml_window){
            .start_ns = timeline->read_ns,
            .end_ns = event->ns,
            .lag_ns = has_activity ? 0 : UTILIZATION_LAG_NS,
            .busy_ns = share_of(share) * length_ns,
            .calls = timeline->unread_calls,
            .activity = {share_of(field[KL_SAMPLE_GRAPHICS_ACTIVITY]),
                         share_of(field[KL_SAMPLE_SM_ACTIVITY]),
                         share_of(field[KL_SAMPLE_TENSOR_ACTIVITY]),
                         share_of(field[KL_SAMPLE_DRAM_ACTIVITY])},
            .mhz = field[KL_SAMPLE_SM_MHZ],
            .throttle_reasons = field[KL_SAMPLE_THROTTLE_REASONS],
            .is_alone = is_alone,
        };
    if (field[KL_SAMPLE_SM_MHZ] != KL_UNKNOWN && field[KL_SAMPLE_SM_MHZ] > timeline->time.top_mhz)
        timeline->time.top_mhz = field[KL_SAMPLE_SM_MHZ];
    timeline->read_ns = event->ns;
    timeline->unread_calls = 0;
}

static void take_period_end(struct kl_timeline *timeline, const struct kl_period_end *end)
{
    struct kl_period period = {.end = *end};
    if (end->is_steady)
        period.time_class = timeline->is_traced ? KL_TIME_EXACT : KL_TIME_ESTIMATED;
    *KL_PUSH(&timeline->periods) = period;
}

static void take_event(struct kl_timeline *timeline, const struct kl_event *event)
{
    if (event->record.kind == KL_ACTIVITY)
        take_activity(timeline, event);
    else if (event->record.kind == KL_SAMPLE)
        take_sample(timeline, event);
    else if (event->record.kind == KL_GRAPH)
        kl_graphs_take_call(&timeline->graphs, &event->record);
    else
        kl_graphs_take_node(&timeline->graphs,
                            name_of(timeline, &event->record, event->record.stack));
}

void kl_timeline_take(const struct kl_timeline_message *message)
{
    struct kl_timeline *timeline = message->timeline;
    timeline->is_steady = message->is_steady;
    switch (message->kind) {
    case KL_MESSAGE_CALL:
        take_call(timeline, &message->event, message->context);
        break;
    case KL_MESSAGE_EVENT:
        take_event(timeline, &message->event);
        break;
    case KL_MESSAGE_TIMING:
        take_timing(timeline, &message->event);
        break;
    case KL_MESSAGE_INPUT:
        take_input(timeline, message->wait);
        break;
    case KL_MESSAGE_COUNTED:
        take_counted(timeline, &message->counted.key, message->counted.ns);
        break;
    case KL_MESSAGE_TRACING:
        take_tracing(timeline, message->tracing);
        break;
    case KL_MESSAGE_PERIOD_END:
        take_period_end(timeline, &message->end);
        break;
    }
}

void kl_timeline_finish(struct kl_timeline *timeline)
{
    push_early_activities(timeline);
    kl_flush_calls(timeline, timeline->calls.count, true);
    /* Where NVML does not say whose the memory is, the job's own streams could be the cause. */
    struct kl_device_time *time = &timeline->time;
    time->has_turns = (time->is_shared || (!timeline->knows_owners && !time->side_launches)) &&
                      kl_durations_show_turns(&timeline->durations);
    for (size_t index = 0; index < timeline->time.groups.count; index++)
        kl_durations_estimate(&timeline->durations, timeline->multiprocessors, time->has_turns,
                              kl_call_group_at(&timeline->time.groups, index));
    kl_divide_graph_time(timeline);
}

/* The events of a trace, as the recorder stages them and the decoder gets them back.
 *
 * A record is a fixed head and up to KL_MAX_FIELDS 64-bit fields. Every number here is part of the
 * file format (docs/trace-format.md): add kinds, operations and trailing fields, never renumber. */
#ifndef KL_FORMAT_RECORD_H
#define KL_FORMAT_RECORD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    KL_MAX_FIELDS = 16,
    KL_MAX_KINDS = 64,
    KL_MAX_DEVICES = 64,
    KL_NO_DEVICE = 255,
};

#define KL_UNKNOWN UINT64_MAX

struct kl_record {
    uint8_t kind;
    uint8_t op;
    uint8_t flags;
    uint8_t field_count;
    uint16_t result; /* the driver's CUresult */
    uint8_t device;
    uint8_t spare;
    uint64_t ticks;    /* when the call returned; when it began, if it is unfinished */
    uint64_t duration; /* in ticks */
    uint32_t stack;
    uint32_t sequence; /* orders memory events; of work and its activity, CUPTI's correlation id */
    uint64_t field[KL_MAX_FIELDS];
};

enum {
    KL_RECORD_HEAD_BYTES = offsetof(struct kl_record, field)
};

/* A staged record is only this long, so it is never copied by assignment. */
static inline size_t kl_record_bytes(unsigned field_count)
{
    return KL_RECORD_HEAD_BYTES + sizeof(uint64_t) * field_count;
}

enum kl_kind {
    KL_LAUNCH = 1,
    KL_GRAPH,
    KL_COPY,
    KL_MEMSET,
    KL_SYNC,
    KL_DRIVER_ALLOC,
    KL_DRIVER_FREE,
    KL_ALLOCATOR,
    KL_CONTROL,
    KL_MARK,
    KL_CONTEXT,
    KL_IPC,
    KL_SAMPLE,
    KL_TIMING,
    KL_ACTIVITY,
    KL_ANNOTATION,
    KL_COUNTER, /* these two are in counters.h */
    KL_PM_SAMPLE,
    KL_COST,
    KL_PROGRESS, /* these four are in failure.h */
    KL_NCCL_CALL,
    KL_GPU_FAULT,
    KL_INCIDENT,
    KL_STACK_SAMPLE, /* these four are in cpu_activity.h */
    KL_CPU_WORK,
    KL_SETTING,
    KL_RUN_POINT,
    KL_LABEL,    /* in tensors.h */
    KL_OPERATOR, /* in operators.h */
    KL_KIND_END,
};

enum kl_flag {
    KL_CAPTURED = 1 << 0,   /* went into a graph, and did not run */
    KL_ASYNC = 1 << 1,      /* the stream-ordered form of a copy or memset */
    KL_UNFINISHED = 1 << 2, /* had not returned when the file was read */
    KL_OPENS_STEP = 1 << 3, /* the first optimizer mark of a training step */
    KL_COLLECTED = 1 << 4,  /* freed while Python's garbage collector ran */
    KL_QUEUED = 1 << 5,     /* of a timing: the GPU was still behind when the call returned */
    KL_PAGEABLE = 1 << 6,   /* of a copy, where CUPTI says so */
};

/* Field 0 of everything but samples. Both spellings of a default stream are recorded as these. */
enum {
    KL_STREAM = 0,
    KL_LEGACY_STREAM = 0,
    KL_PER_THREAD_STREAM = 2,
};

enum kl_launch_op {
    KL_LAUNCH_PLAIN,
    KL_LAUNCH_EXTENDED,
    KL_LAUNCH_COOPERATIVE,
    KL_LAUNCH_MULTI_DEVICE,
    KL_LAUNCH_LEGACY,
};

enum kl_launch_field {
    KL_LAUNCH_KERNEL = 1, /* kernel id, and dynamic shared bytes above bit 32 */
    KL_LAUNCH_GRID,       /* kl_pack_dims */
    KL_LAUNCH_BLOCK,
    KL_LAUNCH_FIELDS,
};

/* No valid y or z needs more than 16 bits; an invalid one saturates. */
static inline uint64_t kl_pack_dims(uint32_t x, uint32_t y, uint32_t z)
{
    uint64_t short_y = y > UINT16_MAX ? UINT16_MAX : y;
    uint64_t short_z = z > UINT16_MAX ? UINT16_MAX : z;
    return x | short_y << 32 | short_z << 48;
}

static inline uint32_t kl_dim(uint64_t packed, unsigned axis)
{
    return axis == 0 ? (uint32_t)packed : (uint16_t)(packed >> (16 + 16 * axis));
}

static inline uint64_t kl_block_count(uint64_t grid)
{
    return (uint64_t)kl_dim(grid, 0) * kl_dim(grid, 1) * kl_dim(grid, 2);
}

enum kl_graph_op {
    KL_GRAPH_LAUNCH,
    KL_GRAPH_BEGIN_CAPTURE,
    KL_GRAPH_END_CAPTURE,
    KL_GRAPH_INSTANTIATE,
    KL_GRAPH_DESTROY,
};

enum kl_graph_field {
    KL_GRAPH_EXECUTABLE = 1,
    KL_GRAPH_TEMPLATE,
    KL_GRAPH_FIELDS,
};

enum kl_copy_op {
    KL_COPY_UNIFIED, /* the driver tells the direction from the addresses */
    KL_COPY_TO_DEVICE,
    KL_COPY_TO_HOST,
    KL_COPY_ON_DEVICE,
    KL_COPY_ON_HOST,
    KL_COPY_PEER,
    KL_COPY_BATCH,
    KL_COPY_PREFETCH,
};

/* Shared by copies, memsets, driver memory, allocator events and IPC. */
enum kl_memory_field {
    KL_ADDRESS = 1, /* a copy's destination */
    KL_BYTES,
    KL_RANGE_FIELDS,
};

enum kl_copy_field {
    KL_COPY_SOURCE = KL_RANGE_FIELDS,
    KL_COPY_FIELDS,
};

enum kl_sync_op {
    KL_SYNC_CONTEXT,
    KL_SYNC_STREAM,
    KL_SYNC_EVENT,
    KL_SYNC_STREAM_WAIT, /* a stream waits, as for an event; the CPU does not */
    KL_SYNC_QUERY,       /* a query, or another call that is recorded only for a sticky error */
};

enum kl_sync_field {
    KL_SYNC_HANDLE = 1,
    KL_SYNC_FIELDS,
};

/* The operation of KL_DRIVER_ALLOC and KL_DRIVER_FREE. */
enum kl_space {
    KL_SPACE_DEVICE,
    KL_SPACE_MANAGED,
    KL_SPACE_STREAM_ORDERED,
    KL_SPACE_PINNED,
    KL_SPACE_REGISTERED,
    KL_SPACE_PHYSICAL, /* cuMemCreate: the address is the handle */
    KL_SPACE_MAPPING,
    KL_SPACE_IMPORTED,
    KL_SPACE_HOST_PHYSICAL,
    KL_SPACE_ARRAY,
};

enum kl_driver_field {
    KL_DRIVER_OWNER = KL_RANGE_FIELDS, /* the context, the memory pool or the mapped handle */
    KL_DRIVER_NATIVE_STACK,
    KL_DRIVER_FIELDS,
};

/* The first nine are PyTorch's own trace actions. */
enum kl_allocator_op {
    KL_TENSOR_ALLOC,
    KL_TENSOR_FREE_REQUESTED,
    KL_TENSOR_FREE_COMPLETED,
    KL_SEGMENT_ALLOC,
    KL_SEGMENT_FREE,
    KL_SEGMENT_MAP,
    KL_SEGMENT_UNMAP,
    KL_ALLOCATOR_SNAPSHOT,
    KL_ALLOCATOR_OOM,
    KL_REPORTED_ALLOC = 32, /* from the profiler reports, where no tracker is attached */
    KL_REPORTED_FREE,
    KL_REPORTED_OOM,
    KL_ALLOCATOR_POSITION, /* in a keyframe: the device's latest sequence number */
    KL_STAGED_FREE,        /* only in staging: a free's request and completion. See merge.h */
};

enum kl_allocator_field {
    KL_BLOCK_BYTES = KL_RANGE_FIELDS, /* 0 if unknown */
    KL_PAGE_BYTES = KL_RANGE_FIELDS,  /* of a mapped segment */
    KL_DEVICE_FREE_BYTES = KL_RANGE_FIELDS,
    KL_POOL,                     /* the pool id's two halves; 0 is the default pool */
    KL_TOTAL_RESERVED = KL_POOL, /* of a reported event */
    KL_ALLOCATOR_FIELDS,
};

static inline uint64_t kl_pack_pool(uint64_t high, uint64_t low)
{
    return high << 32 | (uint32_t)low;
}

/* What is allocated during a capture is in a private pool, even where its id is not known. */
#define KL_UNNAMED_POOL UINT64_MAX

enum kl_control_op {
    KL_EMPTY_CACHE,      /* value: the one pool to empty, or 0 */
    KL_SETTINGS_INITIAL, /* value: a string id */
    KL_SETTINGS_CHANGED,
    KL_MEMORY_FRACTION, /* value: the bits of a double */
    /* The value of the rest is a private pool. */
    KL_POOL_BEGIN, /* allocations go to the pool from here, and it has one more user */
    KL_POOL_END,
    KL_POOL_RETAIN,
    KL_POOL_RELEASE,
    KL_POOL_LEND, /* other allocations may borrow from the pool rather than fail */
    KL_POOL_STOP_LENDING,
    KL_POOL_NO_SPLIT,
    KL_POOL_STATE, /* in a keyframe: the state that those records add up to */
};

enum kl_pool_field {
    KL_POOL_USERS = 2,
    KL_POOL_OPEN_SCOPES,
    KL_POOL_TRAITS,
    KL_POOL_FIELDS,
};

enum kl_pool_trait {
    KL_POOL_LENDS = 1 << 0,
    KL_POOL_NEVER_SPLITS = 1 << 1,
};

enum kl_mark_op {
    KL_MARK_OPTIMIZER, /* value: a string id */
    KL_MARK_BACKWARD,
    KL_MARK_TIMELINE_BEGIN,
    KL_MARK_TIMELINE_END, /* value: a string id that says why */
    KL_MARK_HOLD, /* counters mode has paused the job; for the mark's duration, if it has one */
    KL_MARK_ROUND_BEGIN, /* the range profiler replaces the timeline until the round ends */
    KL_MARK_ROUND_END,
    KL_MARK_PEERS_BEGIN, /* the thread waits for other ranks, outside any CUDA call */
    KL_MARK_PEERS_END,
};

enum kl_mark_field {
    KL_MARK_STEP = 2, /* of an optimizer's mark: the run's steps so far, this one included */
    KL_MARK_FIELDS,
};

enum kl_context_op {
    KL_CONTEXT_CREATE, /* value: the context */
    KL_CONTEXT_DESTROY,
    KL_CONTEXT_RETAIN,
    KL_CONTEXT_RELEASE,
    KL_CONTEXT_RESET,
};

enum kl_value_field {
    KL_VALUE = 1,
    KL_VALUE_FIELDS,
};

enum kl_ipc_op {
    KL_IPC_EXPORT_MEMORY,
    KL_IPC_EXPORT_EVENT,
    KL_IPC_OPEN_EVENT,
    KL_IPC_EXPORT_HANDLE,
};

/* An NVML sample's duration is the time since the one before. Shares are in hundredths of a
 * percent, and any field may be KL_UNKNOWN. */
enum kl_sample_field {
    KL_SAMPLE_USED_BYTES,
    KL_SAMPLE_TOTAL_BYTES,
    KL_SAMPLE_PROCESS_BYTES,
    KL_SAMPLE_GPU_UTILIZATION,
    KL_SAMPLE_MEMORY_UTILIZATION,
    KL_SAMPLE_SM_MHZ,
    KL_SAMPLE_MEMORY_MHZ,
    KL_SAMPLE_MILLIWATTS,
    KL_SAMPLE_THROTTLE_REASONS,
    KL_SAMPLE_GRAPHICS_ACTIVITY,
    KL_SAMPLE_SM_ACTIVITY,
    KL_SAMPLE_TENSOR_ACTIVITY,
    KL_SAMPLE_DRAM_ACTIVITY,
    KL_SAMPLE_FIELDS,
};

enum {
    KL_WHOLE_SHARE = 10000
};

/* The operation of a timing or an activity. The order is that of the calls' kinds. */
enum kl_work_op {
    KL_WORK_KERNEL,
    KL_WORK_GRAPH,
    KL_WORK_COPY,
    KL_WORK_MEMSET,
};

/* A timing repeats the first four fields and the duration of the call that was timed. An activity
 * has them as a launch, copy or memset would, but a direction in place of an address. Both are
 * stamped when they were collected. */
enum kl_work_field {
    KL_WORK_DIRECTION = 1, /* enum kl_copy_op */
    KL_WORK_NS = 4,
    KL_TIMING_FIELDS,
    KL_WORK_START = KL_TIMING_FIELDS, /* in ticks; readers turn it into nanoseconds */
    KL_ACTIVITY_FIELDS,
};

enum kl_annotation_op {
    KL_ANNOTATION_BEGIN, /* value: a string id */
    KL_ANNOTATION_END,   /* of the thread's range at this depth, and of any within it */
};

enum kl_annotation_field {
    KL_ANNOTATION_DEPTH = 2,
    KL_ANNOTATION_FIELDS,
};

enum {
    KL_MAX_RANGE_DEPTH = 16
};

/* The operation of a cost record: what is not recorded from then on. Each level includes those
 * before. */
enum kl_shed_level {
    KL_SHED_NOTHING,
    KL_SHED_STACKS, /* stacks of GPU work and of small tensors, and timed samples */
    KL_SHED_WORK,   /* launches, copies and memsets, which are still counted, and ranges */
    KL_SHED_WAITS,
};

/* Each field counts since the previous record, and the times are in nanoseconds. */
enum kl_cost_field {
    KL_COST_MEMORY, /* and everything else that is always recorded */
    KL_COST_CALLS,
    KL_COST_STACKS,
    KL_COST_TIMING,
    KL_COST_PARTS,
    KL_COST_BACKGROUND = KL_COST_PARTS, /* the compressor's, on a thread of its own */
    KL_COST_SHED_LAUNCHES,
    KL_COST_SHED_OTHERS,
    KL_COST_FIELDS,
};

/* Whether a call of this kind may give the GPU something to do. */
static inline bool kl_kind_is_work(unsigned kind)
{
    return kind >= KL_LAUNCH && kind <= KL_MEMSET;
}

/* Of a kernel or of a graph. */
static inline bool kl_is_launch(unsigned kind, unsigned op)
{
    return kind == KL_LAUNCH || (kind == KL_GRAPH && op == KL_GRAPH_LAUNCH);
}

/* Whether a driver call took effect: it returned, succeeded and was not merely captured. */
static inline bool kl_record_ran(const struct kl_record *record)
{
    return record->result == 0 && !(record->flags & (KL_CAPTURED | KL_UNFINISHED));
}

static inline bool kl_copies_to_host(const struct kl_record *record)
{
    return record->kind == KL_COPY && record->op == KL_COPY_TO_HOST;
}

#endif

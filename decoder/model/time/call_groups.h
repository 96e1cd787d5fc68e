/* The distinct calls of a job, and the time that is put down to each.
 *
 * A source is one kind of call, of one shape, from one stack and within one range. A loop has the
 * same few again and again, so everything about time is summed by source. */
#ifndef KL_MODEL_TIME_CALL_GROUPS_H
#define KL_MODEL_TIME_CALL_GROUPS_H

#include "decoder/base/table.h"
#include "decoder/read/names.h"

/* Time is kept apart by what is known of it. */
enum kl_time_class {
    KL_TIME_WARM_UP,
    KL_TIME_ESTIMATED,
    KL_TIME_EXACT,
    KL_TIME_CLASSES,
};

/* The first four are enum kl_work_op. */
enum kl_role {
    KL_ROLE_KERNEL,
    KL_ROLE_GRAPH,
    KL_ROLE_COPY,
    KL_ROLE_MEMSET,
    KL_ROLE_WAIT,
    KL_ROLE_MEMORY,
    KL_ROLE_INPUT, /* no call: the host waits for a data loader, or for other ranks */
};

/* The `what` of an input. */
enum kl_awaited {
    KL_FROM_LOADER = 1,
    KL_FROM_PEERS,
};

enum kl_trait {
    KL_TO_DEVICE = 1 << 0,
    KL_TO_HOST = 1 << 1,
    KL_IS_PAGEABLE = 1 << 2,
    KL_COMMUNICATES = 1 << 3,
    KL_IN_GRAPH = 1 << 4,
    KL_RELEASES = 1 << 5,
};

struct kl_call_key {
    uint8_t role;
    uint8_t traits;
    uint16_t shared_units; /* of dynamic shared memory */
    uint32_t stack;
    uint32_t range;
    uint64_t what; /* a kernel's id, or a graph's handle */
    uint64_t size; /* a packed grid, or bytes */
    uint64_t block;
};

enum {
    KL_SHARED_UNIT_BYTES = 128 /* as the GPU hands it out */
};

static inline uint16_t kl_shared_units(uint64_t bytes)
{
    return (uint16_t)((bytes + KL_SHARED_UNIT_BYTES - 1) / KL_SHARED_UNIT_BYTES);
}

struct kl_call_sums {
    double calls;
    double waits;      /* how many held the host up */
    double host_ns;    /* in those, or in issuing a run of launches */
    double idle_ns;    /* the GPU's idle time that has this for its cause */
    double shared_ns;  /* of launches: idle that a wait is blamed for. Of copies: not overlapped */
    double exposed_ns; /* of waits: idle in the host's own work, which a lead would have hidden */
    double stalls;     /* long stretches with no CUDA call, that ended here */
    double stall_ns;   /* the GPU's idle time in them */
    double runs;       /* these two as CUPTI measured them */
    double measured_ns;
    int64_t latest_stall_ns;
};

enum {
    KL_LEVELS = 5,
    KL_SMALL_COPY_BYTES = 64 << 10,
};

struct kl_call_group {
    uint64_t key;
    struct kl_call_key name;
    bool is_native;
    uint32_t batch; /* in which the next two were worked out */
    bool is_timed;
    float length_ns[KL_LEVELS]; /* see durations.h */
    uint32_t boundaries;        /* for step_detection.c */
    uint32_t successor;         /* the launch that mostly comes next */
    uint32_t successor_votes;
    uint32_t stalled_after; /* the source of the last call before a stall */
    struct kl_call_sums sums[KL_TIME_CLASSES];
};

#define KL_CALL_GROUPS KL_TABLE_OF(struct kl_call_group)

static inline struct kl_call_group *kl_call_group_at(const struct kl_table *groups, size_t index)
{
    return (struct kl_call_group *)groups->entries + index;
}

/* Its index. Past a bound, new shapes and then new stacks are no longer told apart. */
uint32_t kl_call_group_of(struct kl_table *groups, const struct kl_names *names,
                          struct kl_call_key name);

/* A small read-back is a wait for a result, whatever memory it goes to. */
static inline bool kl_is_pageable_transfer(const struct kl_call_key *name)
{
    return name->traits & KL_IS_PAGEABLE &&
           (name->traits & KL_TO_DEVICE || name->size >= KL_SMALL_COPY_BYTES);
}

/* Blocks, or bytes. */
double kl_call_size(const struct kl_call_key *name);

#endif

/* The distinct calls of a job, and the time that is attributed to each.
 *
 * A call group is one kind of call, with one launch configuration or size, from one stack and
 * within one range. A loop has the same few again and again, so everything about time is summed by
 * call group. */
#ifndef KL_MODEL_TIME_CALL_GROUPS_H
#define KL_MODEL_TIME_CALL_GROUPS_H

#include "decoder/base/table.h"
#include "decoder/read/names.h"
#include "libkernalin/format/hash.h"

/* Time is summed apart by how well it is known. */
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
    KL_ROLE_INPUT, /* not a call: the CPU waits for a data loader, other ranks or the collector */
};

/* The `what` of an input. */
enum kl_awaited {
    KL_FROM_LOADER = 1,
    KL_FROM_PEERS,
    KL_FROM_COLLECTOR, /* Python's garbage collector; the key's size is the generation plus one */
    KL_FROM_CALLED_COLLECTOR,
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
    KL_SHARED_UNIT_BYTES = 128 /* as the GPU allocates it */
};

static inline uint16_t kl_shared_units(uint64_t bytes)
{
    return (uint16_t)((bytes + KL_SHARED_UNIT_BYTES - 1) / KL_SHARED_UNIT_BYTES);
}

struct kl_call_sums {
    double calls;
    double waits;      /* how many calls blocked the CPU */
    double host_ns;    /* CPU time in those calls, or in issuing a streak of launches */
    double idle_ns;    /* the GPU's idle time that is attributed to this group */
    double shared_ns;  /* launches: idle attributed to a sync. Copies: time not overlapped */
    double exposed_ns; /* syncs: idle time during CPU work, which running ahead would have hidden */
    double stalls;     /* long gaps with no CUDA call, that ended at this call */
    double stall_ns;   /* the GPU's idle time in those gaps */
    double runs;       /* as CUPTI measured them; or a graph's node's, as estimated */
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
    uint32_t batch; /* the flush in which the next three were worked out */
    bool is_timed;
    bool is_divided;            /* a graph whose nodes have groups of their own */
    float length_ns[KL_LEVELS]; /* see durations.h */
    float own_ns;
    uint32_t successor; /* the launch that mostly comes next */
    uint32_t successor_votes;
    uint32_t stalled_after; /* the group of the last call before a stall */
    struct kl_call_sums sums[KL_TIME_CLASSES];
};

#define KL_CALL_GROUPS KL_TABLE_OF(struct kl_call_group)

static inline struct kl_call_group *kl_call_group_at(const struct kl_table *groups, size_t index)
{
    return (struct kl_call_group *)groups->entries + index;
}

static inline uint64_t kl_hash_of_call(const struct kl_call_key *name)
{
    uint64_t place = (uint64_t)name->range << 48 ^ (uint64_t)name->role << 40 ^
                     (uint64_t)name->traits << 32 ^ name->stack;
    return kl_hash_mix(kl_hash_mix(place, name->size << 20 ^ name->size >> 44),
                       name->what ^ name->block << 24 ^ (uint64_t)name->shared_units << 40);
}

/* Past a bound, new launch configurations and then new stacks are no longer told apart. */
uint32_t kl_add_call_group(struct kl_table *groups, const struct kl_names *names,
                           struct kl_call_key name);

/* Returns the group's index, and adds the group if need be. */
static KL_ALWAYS_INLINE uint32_t kl_call_group_of(struct kl_table *groups,
                                                  const struct kl_names *names,
                                                  struct kl_call_key name)
{
    const struct kl_call_group *group = kl_table_find(groups, kl_hash_of_call(&name));
    return group ? (uint32_t)(group - kl_call_group_at(groups, 0))
                 : kl_add_call_group(groups, names, name);
}

/* A small GPU-to-CPU copy counts as a sync, whatever memory it goes to. */
static inline bool kl_is_pageable_transfer(const struct kl_call_key *name)
{
    return name->traits & KL_IS_PAGEABLE &&
           (name->traits & KL_TO_DEVICE || name->size >= KL_SMALL_COPY_BYTES);
}

/* Blocks, or bytes. */
double kl_call_size(const struct kl_call_key *name);

#endif

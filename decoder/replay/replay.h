/* Runs a device's replay script through the model of the allocator. A replay only reads the trace's
 * model, so several may run at once. */
#ifndef KL_REPLAY_REPLAY_H
#define KL_REPLAY_REPLAY_H

#include "decoder/model/memory/memory.h"

/* Hypothetical changes to the program itself, to measure what its use of streams costs. */
enum kl_supposition {
    KL_FREES_AT_ONCE = 1 << 0, /* no free waits for another stream */
    KL_ONE_STREAM = 1 << 1,
};

/* The most that is reserved in each interval of allocations. Intervals that are not reached stay
 * 0. */
struct kl_curve {
    size_t count;
    const uint64_t *requests; /* allocations so far, at the end of each interval */
    uint64_t *reserved_bytes;
};

/* A trial that is zeroed but for `release` replays the job as recorded. */
struct kl_trial {
    unsigned release;
    const struct kl_conf *conf; /* in place of the recorded settings */
    uint64_t limit_bytes;       /* in place of the GPU's size and the memory fraction */
    unsigned suppositions;
    bool is_rebuilt;                       /* see initial_state.h */
    const struct kl_curve *curve;          /* to be filled in; may be NULL */
    bool places_other_way;                 /* as if the driver counted from the other end */
    const struct kl_replay_script *script; /* in place of the recorded one; may be NULL */
};

struct kl_outcome {
    uint64_t peak_reserved_bytes;
    uint64_t limit_bytes; /* at the end; UINT64_MAX if none is known */
    uint64_t largest_block_bytes;
    uint64_t driver_allocs;
    uint64_t driver_frees;
    uint64_t retries;
    bool has_cap;

    uint64_t failed_allocs;
    bool fails_anew; /* an allocation that succeeded in the job fails, which ends the replay */
    bool serves_last_failed_alloc;
    uint64_t spare_bytes;  /* left under the limit, once that allocation is served */
    uint64_t failed_bytes; /* these two are of the last failed allocation */
    uint32_t failed_stack;

    bool matches;              /* every segment event and block address is the recording's */
    uint64_t matched_requests; /* at least */
    uint64_t digest;
};

struct kl_outcome kl_replay(const struct kl_trace *trace, const struct kl_device_memory *memory,
                            const struct kl_trial *trial);

#endif

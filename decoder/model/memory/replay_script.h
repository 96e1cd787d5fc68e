/* The replay script: what a job asked of one device's allocator, and under what limits, for replay/
 * to run again.
 *
 * Each operation is a number, with the opcode in its low bits, and some are followed by more
 * numbers. A lane is a pair of a stream and a pool. After a gap the script starts again from the
 * keyframe, or ends there if none follows.
 *
 * The script is cut into rounds, at the ends of steps where there are any. A block is named by a
 * slot. Each allocation takes the next slot, and at the end of a round the blocks that are left
 * move down to fill the gaps. So steps that ask for the same things give the same round. */
#ifndef KL_MODEL_MEMORY_REPLAY_SCRIPT_H
#define KL_MODEL_MEMORY_REPLAY_SCRIPT_H

#include "decoder/base/spool.h"
#include "decoder/model/memory/allocator_state.h"
#include "decoder/read/allocator_conf.h"
#include "libkernalin/format/lifetime.h"

enum kl_script_op {
    KL_SCRIPT_END,
    KL_SCRIPT_ALLOC,   /* bytes; stack */
    KL_SCRIPT_FREE,    /* slot */
    KL_SCRIPT_DEFER,   /* slot: freed, but it waits for another stream until its KL_SCRIPT_FREE */
    KL_SCRIPT_LANE,    /* the stream and pool of the allocations that follow */
    KL_SCRIPT_FAILED,  /* bytes; stack: an allocation that failed */
    KL_SCRIPT_RESTORE, /* bytes; address: a graph's checkpoint puts a block back */
    KL_SCRIPT_SEGMENT, /* bytes; address: what the driver gave for the next allocation */
    KL_SCRIPT_MAPPING, /* likewise, for pages of an expandable range */
    KL_SCRIPT_CHECK,   /* 0; the digest of the allocator's addresses and segments so far */
    KL_SCRIPT_EMPTY,   /* the pool's place, or 0 for all; it also returns to lane 0 */
    KL_SCRIPT_POOL,    /* its place; users; open scopes; traits */
    KL_SCRIPT_ROUND,   /* the round ends */
    KL_SCRIPT_RARE,    /* one of the next; its value */
    KL_SCRIPT_OP_BITS = 4,
    KL_SCRIPT_ROLE_BITS = 3, /* and as many for a label */
};

enum kl_script_rare_op {
    KL_SCRIPT_INITIAL_STATE, /* the initial state is loaded here */
    KL_SCRIPT_SETTINGS,      /* a string id */
    KL_SCRIPT_FRACTION,      /* the bits of a double */
    KL_SCRIPT_CAPTURES,      /* how many are open */
    KL_SCRIPT_FOREIGN,       /* bytes that the process holds outside the cache */
    /* The ceiling is the most that the driver lets the process hold. */
    KL_SCRIPT_CEILING,
    KL_SCRIPT_CEILING_AT_LEAST,
    KL_SCRIPT_CEILING_AT_MOST,
};

struct kl_lane {
    uint64_t key;
    uint64_t stream;
    uint32_t pool; /* its place; 0 is the default one */
};

struct kl_script_pool {
    uint64_t id;
    bool is_followed; /* the trace says when it opens and is released */
    uint64_t state[KL_POOL_FIELDS];
};

struct kl_initial_block {
    struct kl_cache_block block;
    size_t segment;
};

struct kl_initial_segment {
    struct kl_segment segment;
    uint32_t lane;
    uint64_t range_start; /* of a page: the lowest address that its range is seen to have */
};

/* As of the round's end, but for the hash. */
struct kl_script_round {
    uint64_t hash; /* the same only for rounds of the same allocations, frees and lanes */
    uint64_t spool_bytes;
    uint64_t requests;
};

/* Each request ends by multiplying the digest by this. What a series of requests does to any digest
 * is then one product and one sum. */
#define KL_DIGEST_FACTOR 0xd1342543de82ef95U

/* The terms of one request are summed, so that the order in which it releases segments does not
 * count. */
static inline uint64_t kl_digest_term(unsigned op, uint64_t address, uint64_t bytes)
{
    return kl_hash_mix(kl_hash_mix(op, address << 4), bytes);
}

struct kl_replay_script {
    struct kl_spool spool;
    /* For each tensor that is no temporary, in any order: its number, and below that its label and
     * role. Tensors are numbered from 1 as they take their slots, the initial blocks first. */
    struct kl_spool roles;
    uint32_t tensors;
    struct kl_table lanes;
    struct kl_table pools;
    KL_LIST(struct kl_initial_segment) initial_segments; /* by address */
    KL_LIST(struct kl_initial_block) initial_blocks;     /* likewise */
    KL_LIST(struct kl_script_round) rounds;              /* the first so many */
    size_t most_slots;
    struct kl_conf conf;          /* at the first allocation */
    uint32_t settings;            /* its text */
    uint64_t first_ceiling_bytes; /* the first that was known, or 0 */

    /* What the recording did. */
    uint64_t events;
    uint64_t requests;
    uint64_t peak_reserved_bytes;
    uint64_t driver_allocs;
    uint64_t failed_allocs;
    bool last_failed;
    uint32_t tensors_before_failure; /* the last one */
    bool met_limit;                  /* the allocator had to free its cached blocks, or failed */
    bool forced_frees;               /* freeing the cached blocks waited for other streams */
    bool changes_settings;
    bool is_cut_short;
    uint64_t lowest_address;
    uint64_t highest_address;
    int64_t ascents; /* less descents, from each segment's address to the next's */

    /* Working state, while the script is written. */
    bool has_begun;
    KL_LIST(bool) is_freed;       /* by slot */
    struct kl_script_round round; /* its hash so far, and the requests before it */
    uint64_t noted_ceiling_bytes; /* 0 unless that is still the replay's */
    uint32_t lane;
    uint32_t just_freed; /* a slot plus one */
    KL_LIST(uint32_t) held_frees;
    bool may_be_forcing;
    bool held_were_forced;
    bool always_suspects_force; /* the trace does not show syncs */
    bool needs_check;
    bool is_emptying;
    uint64_t digest;
    uint64_t foreign_bytes;
    uint64_t failed_total_bytes; /* the total that the driver would not allow, in this allocation */
    uint64_t last_address;
};

void kl_script_init(struct kl_replay_script *script, bool shows_waits);
void kl_script_free(struct kl_replay_script *script);

/* Fixes the settings, and takes what the cache holds as the initial state. */
void kl_script_begin(struct kl_replay_script *script, struct kl_cache *cache,
                     const struct kl_conf *conf, uint32_t settings);

/* An allocator event that the cache has just accepted. `held_bytes` is all that the process then
 * has from the driver. */
void kl_script_apply(struct kl_replay_script *script, struct kl_cache *cache,
                     const struct kl_record *record, uint64_t held_bytes);

/* A step has ended. */
void kl_script_step(struct kl_replay_script *script, struct kl_cache *cache);

void kl_script_control(struct kl_replay_script *script, const struct kl_record *record);
void kl_script_note(struct kl_replay_script *script, enum kl_script_rare_op what, uint64_t value);

/* The driver has failed an allocation that would have made the process hold this much. */
void kl_script_driver_failure(struct kl_replay_script *script, uint64_t total_bytes);

/* The CPU has waited for an event, as the allocator does before it frees its cached blocks. */
static inline void kl_script_waited(struct kl_replay_script *script)
{
    script->may_be_forcing = true;
}

void kl_script_finish(struct kl_replay_script *script);

#endif

/* What each tensor is for. A label settles that. Otherwise it follows from where the tensor was
 * made and how long it lived, so it is known only once the tensor has been freed.
 *
 * The run is cut into sections: allocations in a row of one part of a step and one purpose. Whether
 * a free came within a section or at its end shows only at the next allocation, so frees wait until
 * then. */
#ifndef KL_MODEL_MEMORY_ROLES_H
#define KL_MODEL_MEMORY_ROLES_H

#include "decoder/base/spool.h"
#include "decoder/model/memory/allocator_state.h"
#include "decoder/model/memory/origins.h"

struct kl_loop_position {
    uint32_t section;
    uint32_t backward_start[2]; /* the sections at which the last two began, the latest first */
    uint32_t pass_start[2];
    uint32_t first_pass_start;
    uint32_t repeat_start; /* of the latest pass that repeated one with no backward pass between */
    uint8_t part;
    uint8_t purpose;
    bool keeps_graph; /* at a cut, by what was live; only where no window has recorded that */
};

/* What a role is judged by, of a block. */
struct kl_life {
    uint64_t bytes;
    uint64_t born;
    uint64_t freed;
    uint32_t stack;
    uint32_t number;
    uint32_t section; /* 0 if it is older than the events */
    uint32_t module : KL_NAME_ID_BITS;
    uint32_t label : 3;
    uint32_t is_workspace : 1;
};

struct kl_roles {
    struct kl_origins *origins;
    struct kl_cache *cache;
    struct kl_spool *spool; /* see kl_replay_script */
    struct kl_loop_position now;
    uint64_t passes;
    uint64_t backwards;
    KL_LIST(struct kl_life) freed;
    struct kl_table weight_sizes; /* that a gradient may have */
    struct kl_table pass_starts;  /* by their first stack */
    bool has_labels;
    bool has_state_labels; /* an optimizer's state is labelled only at its step */
    bool has_begun;
    /* What checkpointing's recomputation kept for backward: in this pass, and the most in any. */
    uint64_t recomputed_bytes;
    uint64_t most_recomputed_bytes;
    bool frees_gradients; /* between steps, as zero_grad() does by default */

    /* An exception frees what a failed step had made, so that is judged as of the failure. */
    struct kl_loop_position at_failure;
    uint64_t failure_ordinal; /* 0 if there is none, or the job has moved on */
    bool may_retry;
};

void kl_roles_init(struct kl_roles *roles, struct kl_origins *origins, struct kl_cache *cache,
                   struct kl_spool *spool);
void kl_roles_free(struct kl_roles *roles);

/* A block that is older than the events and has no stack was made by nothing that is known. */
static inline struct kl_origin kl_origin_of_life(struct kl_origins *origins, uint32_t stack,
                                                 uint32_t section)
{
    return stack || section ? kl_origin_of(origins, stack) : (struct kl_origin){0};
}

static inline struct kl_life kl_life_of(const struct kl_cache_block *block)
{
    return (struct kl_life){block->requested_bytes, block->born,   block->freed,
                            block->stack,           block->number, block->section,
                            block->module,          block->label,  block->is_workspace};
}

static inline void kl_roles_note_free(struct kl_roles *roles, const struct kl_cache_block *block)
{
    *KL_PUSH(&roles->freed) = kl_life_of(block);
}

/* `passes` counts the passes through a model that have begun: see forward_passes.h. */
void kl_roles_note_allocation(struct kl_roles *roles, struct kl_cache_block *block,
                              uint64_t passes);

/* A backward pass or an optimizer's step begins. */
void kl_roles_note_mark(struct kl_roles *roles, const struct kl_record *mark);
void kl_roles_end_step(struct kl_roles *roles);

/* An allocation has failed: for good, or only in the driver. */
void kl_roles_note_failure(struct kl_roles *roles, uint32_t stack, bool is_final);

void kl_roles_label(struct kl_roles *roles, const struct kl_record *label);

/* No more is known of the cache's blocks. */
void kl_roles_settle_all(struct kl_roles *roles);

#endif

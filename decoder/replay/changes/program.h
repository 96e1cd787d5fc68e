/* A stretch of the replay script as a list of tensors with their roles, which can be changed and
 * then replayed. A long run gives the stretch around its peak, or the one that ends at its failure.
 */
#ifndef KL_REPLAY_CHANGES_PROGRAM_H
#define KL_REPLAY_CHANGES_PROGRAM_H

#include "decoder/replay/whatif.h"

/* A time is an operation's place in the script, with room below for operations that are added. */
enum {
    KL_TIME_SHIFT = 16
};

#define KL_NEVER UINT64_MAX

struct kl_program_tensor {
    uint64_t bytes;
    uint64_t born;
    uint64_t freed;
    uint64_t reusable; /* later than that if it waited for another stream */
    uint32_t stack;
    uint32_t lane;
    struct kl_origin origin;
    uint8_t role;
    uint8_t label;
    bool is_initial; /* made before the stretch */
    /* See batch.h. */
    bool scales;
    bool is_doubtful;
    bool is_cast_weight;
    bool is_reduction_buffer;
};

typedef KL_LIST(struct kl_program_tensor) kl_program_tensors;

/* Any other operation of the script. */
struct kl_program_control {
    uint64_t time;
    size_t count;
    uint64_t number[KL_POOL_FIELDS - KL_POOL_USERS + 1];
};

struct kl_program {
    const struct kl_whatif *whatif;
    kl_program_tensors tensors; /* by birth */
    KL_LIST(struct kl_program_control) controls;
    bool ends_at_failure; /* the last tensor is then the one that could not be allocated */
    bool is_stretch;      /* and not the whole script */
    bool restores_graphs; /* it has blocks whose addresses are fixed, so it cannot be changed */
};

void kl_program_read(struct kl_program *program, const struct kl_whatif *whatif,
                     bool ends_at_failure);
void kl_program_free(struct kl_program *program);

static inline const struct kl_products *kl_products_of(const struct kl_program *program)
{
    return &program->whatif->memory->process->products;
}

static inline bool kl_is_live_at(const struct kl_program_tensor *tensor, uint64_t time)
{
    return tensor->born <= time && time < tensor->freed;
}

/* Of the tensors from `first` on that are all in a backward pass, or all outside one: the end. */
size_t kl_pass_end(const kl_program_tensors *tensors, size_t first);

#endif

/* What a stack says of the tensors that it allocates, looked up once for each frame. */
#ifndef KL_MODEL_MEMORY_ORIGINS_H
#define KL_MODEL_MEMORY_ORIGINS_H

#include "decoder/model/memory/products.h"

enum kl_part_of_step {
    KL_OUTSIDE_PASSES,
    KL_IN_FORWARD_PASS,
    KL_IN_BACKWARD_PASS,
    KL_IN_RECOMPUTATION, /* a forward pass within a backward pass */
    KL_IN_OPTIMIZER,
};

enum kl_purpose {
    KL_FOR_COMPUTING,
    KL_FOR_PARAMETERS,
    KL_FOR_OPTIMIZER_STATE,
    KL_FOR_BUCKETS,
    KL_FOR_CHECKPOINT, /* one that is loaded */
};

/* Aligned, so that it is loaded in one piece. */
struct kl_origin {
    _Alignas(uint32_t) uint8_t part;
    uint8_t purpose;
    bool is_known : 1;
    bool builds_graph : 1;
    bool moves_weights : 1;
    bool autocasts : 1;
    bool is_checkpointed : 1;
    bool evaluates : 1;
    bool has_backward : 1;   /* a backward pass ran a node that it made */
    bool is_in_function : 1; /* within a custom autograd function that made a node */
};

struct kl_origins {
    const struct kl_names *names;
    const struct kl_products *products;
    bool marks_backward; /* else it shows only in the stacks */
    struct kl_origin *by_stack;
};

struct kl_origins *kl_origins_new(const struct kl_trace *trace, const struct kl_products *products);
void kl_origins_free(struct kl_origins *origins);

struct kl_origin kl_find_origin(struct kl_origins *origins, uint32_t stack);

static inline struct kl_origin kl_origin_of(struct kl_origins *origins, uint32_t stack)
{
    if (stack < origins->names->capacity && origins->by_stack[stack].is_known)
        return origins->by_stack[stack];
    return kl_find_origin(origins, stack);
}

static inline bool kl_is_in_backward(unsigned part)
{
    return part == KL_IN_BACKWARD_PASS || part == KL_IN_RECOMPUTATION;
}

#endif

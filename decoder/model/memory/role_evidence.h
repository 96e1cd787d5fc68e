/* What the live blocks show of their roles where no label says it, as in older traces and in
 * snapshots. Each of these looks through all of the cache's blocks. */
#ifndef KL_MODEL_MEMORY_ROLE_EVIDENCE_H
#define KL_MODEL_MEMORY_ROLE_EVIDENCE_H

#include "decoder/model/memory/roles.h"

struct kl_weight_size {
    uint64_t bytes;
    uint32_t parameters;
    uint32_t gradients;
    uint32_t states;
    uint32_t loaded;
};

#define KL_WEIGHT_SIZES KL_TABLE_OF(struct kl_weight_size)

/* Adds the size of each block that is, or may be, a parameter. */
void kl_find_weight_sizes(struct kl_roles *roles);

/* At the end of a backward pass. Each gradient has a parameter of its size, and up to two tensors
 * of optimizer state. Older blocks of no known purpose are labelled to make up those numbers. */
void kl_label_by_gradients(struct kl_roles *roles);

/* An optimizer adopts the state that it loads, with no copy. So where a checkpoint holds three
 * blocks for each parameter, two are labelled as Adam's state. */
void kl_label_loaded_state(struct kl_roles *roles);

/* Whether the forward passes since the last backward pass are keeping an autograd graph. False
 * where windows have recorded which stacks build one. */
bool kl_seems_to_keep_graph(const struct kl_roles *roles);

#endif

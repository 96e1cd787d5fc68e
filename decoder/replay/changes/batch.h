/* Which tensors grow with the batch.
 *
 * Activations and temporaries do, but for those that are made from a weight: autocast's copy of it,
 * and its gradient on the way to the parameter. Those have the weight's shape. An activation may
 * have that shape too, as with 4,096 tokens and a width of 4,096. Then as many of them are taken
 * for weights as there are such parameters. */
#ifndef KL_REPLAY_CHANGES_BATCH_H
#define KL_REPLAY_CHANGES_BATCH_H

#include "decoder/replay/changes/program.h"

struct kl_batch_evidence {
    double scaled_bytes;      /* of all the tensors that grow with the batch */
    double indivisible_bytes; /* of those that should, but whose size is no multiple of it */
    double shaped_bytes;      /* of those that grow, and have a recorded shape */
    /* The batch, or a multiple of it, by most recorded shapes; 0 if that is unknown. */
    uint64_t leading_size;
};

/* Sets the last fields of each tensor. With a batch of 1, no size rules a tensor out. */
struct kl_batch_evidence kl_find_batch_tensors(struct kl_program *program, uint64_t batch);

/* What it becomes when the batch grows by `factor`, if it scales. */
uint64_t kl_scaled_bytes(const struct kl_program *program, const struct kl_program_tensor *tensor,
                         double factor);

/* A library's workspace, which it does without if there is no room. */
bool kl_is_optional_workspace(const struct kl_program *program,
                              const struct kl_program_tensor *tensor);

#endif

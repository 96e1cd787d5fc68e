/* What a job would still have needed, had its failed allocation succeeded. Getting past that one
 * allocation is no fix. The program must end at the failure. */
#ifndef KL_REPLAY_CHANGES_OUTLOOK_H
#define KL_REPLAY_CHANGES_OUTLOOK_H

#include "decoder/replay/changes/change.h"

enum kl_outlook {
    KL_REST_AS_BEFORE,  /* an earlier iteration shows the rest of this one */
    KL_REST_IS_ASSUMED, /* the forward pass is whole, but no optimizer step is */
    KL_REST_IS_UNKNOWN, /* all that can be added is a lower bound */
};

enum kl_outlook kl_outlook_of(const struct kl_program *program);

/* What training needs whatever the batch, as of the failure. */
struct kl_model_state {
    uint64_t parameter_bytes;
    uint64_t gradient_bytes;       /* once all are there; 0 if the job does not train */
    uint64_t optimizer_bytes;      /* likewise; Adam's, unless the trace shows otherwise */
    unsigned states_per_parameter; /* that are assumed, until a step is whole */
    bool knows_optimizer;
};

struct kl_model_state kl_model_state_of(const struct kl_program *program);

/* Adds it to `tensors`, which are the program's after the change. */
void kl_add_rest_of_step(const struct kl_program *program, const struct kl_job_change *change,
                         kl_program_tensors *tensors);

#endif

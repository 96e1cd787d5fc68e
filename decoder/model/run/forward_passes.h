/* Tells a loop around a model from the loop over its layers, since memory may grow in both.
 *
 * A stack is inside a pass if it runs through a module's forward(), or a backward node. A pass
 * begins when a thread comes in from outside, or goes through the layers and back to the stack
 * where it came in. */
#ifndef KL_MODEL_RUN_FORWARD_PASSES_H
#define KL_MODEL_RUN_FORWARD_PASSES_H

#include "decoder/read/names.h"

struct kl_passes {
    const struct kl_names *names;
    struct kl_pass_stack *stack; /* by id */
    uint32_t round;              /* rises whenever the first stack comes up */
    uint32_t first_stack;        /* of this pass */
    uint32_t last_stack;
    bool has_layers;
    bool is_outside;
    uint32_t thread; /* that was last seen outside */
};

bool kl_is_in_pass(const struct kl_names *names, uint32_t stack);

void kl_passes_init(struct kl_passes *passes, const struct kl_names *names);
void kl_passes_free(struct kl_passes *passes);

/* For each allocation and call. Returns whether that event begins a pass. */
bool kl_passes_enter(struct kl_passes *passes, uint32_t thread, uint32_t stack);

#endif

#include "decoder/model/run/forward_passes.h"

#include <stdlib.h>

enum side {
    UNSEEN,
    OUTSIDE,
    INSIDE,
};

enum {
    LEAST_LAYERS = 6, /* more than one layer's calls from one line */
};

struct kl_pass_stack {
    uint8_t side;
    uint8_t visits; /* in that round */
    uint32_t round;
};

bool kl_is_in_pass(const struct kl_names *names, uint32_t stack)
{
    for (const struct kl_name *frame = NULL; (frame = kl_frame(names, stack));
         stack = frame->frame.caller) {
        if (frame->kind == KL_NAME_BACKWARD_NODE ||
            kl_frame_means(kl_string(names, frame->frame.file),
                           kl_string(names, frame->frame.function), KL_FORWARD_PASS))
            return true;
    }
    return false;
}

void kl_passes_init(struct kl_passes *passes, const struct kl_names *names)
{
    *passes = (struct kl_passes){.names = names,
                                 .stack = kl_new(names->capacity + 1, sizeof *passes->stack)};
}

void kl_passes_free(struct kl_passes *passes)
{
    free(passes->stack);
}

bool kl_passes_enter(struct kl_passes *passes, uint32_t thread, uint32_t stack)
{
    if (!stack || stack >= passes->names->capacity)
        return false;
    struct kl_pass_stack *known = &passes->stack[stack];
    if (known->side == UNSEEN)
        known->side = kl_is_in_pass(passes->names, stack) ? INSIDE : OUTSIDE;
    if (known->side == OUTSIDE) {
        passes->is_outside = true;
        passes->thread = thread;
        return false;
    }
    if (passes->is_outside ? passes->thread == thread
                           : passes->has_layers && stack == passes->first_stack) {
        passes->round++;
        passes->first_stack = passes->last_stack = stack;
        passes->is_outside = passes->has_layers = false;
        return true;
    }
    passes->round += stack == passes->first_stack; /* which may be a layer's */
    if (stack != passes->last_stack && !passes->has_layers) {
        known->visits = known->round == passes->round ? known->visits + 1 : 1;
        known->round = passes->round;
        passes->has_layers = known->visits >= LEAST_LAYERS;
    }
    passes->last_stack = stack;
    return false;
}

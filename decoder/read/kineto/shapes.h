/* Turns what record_shapes=True adds to a profile into the operators' calls that the recorder's
 * windows would have seen. */
#ifndef KL_READ_KINETO_SHAPES_H
#define KL_READ_KINETO_SHAPES_H

#include "decoder/read/kineto/spans.h"

/* For a span's `arguments`. 0 if the event has no shapes, or not all that its bytes depend on. */
uint32_t kl_kineto_arguments(struct kl_kineto *kineto, const struct kl_chrome_object *event);

struct kl_operator_kernel {
    uint32_t operator_span;
    struct kl_operator_launch launch;
};

/* Adds the calls to the dictionary. It reorders the kernels. */
void kl_kineto_add_calls(struct kl_kineto *kineto, struct kl_operator_kernel *kernels,
                         size_t count);

#endif

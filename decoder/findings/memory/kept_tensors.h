/* Why tensors pile up, by what the live ones have in common, and the fix for each reason. For
 * `leak` and `oom`. */
#ifndef KL_FINDINGS_MEMORY_KEPT_TENSORS_H
#define KL_FINDINGS_MEMORY_KEPT_TENSORS_H

#include "decoder/findings/rule.h"

struct kl_kept_tensors {
    const char *reason; /* the metric; NULL if nothing is known */
    const char *what;   /* a noun phrase */
    const char *advice; /* sentences */
    uint32_t stack;
    double bytes;
};

/* The activations of forward passes that are over, and that no backward pass has followed. */
struct kl_kept_tensors kl_kept_graphs(const struct kl_rule_input *input,
                                      const struct kl_moment *moment);

/* The tensors from this stack, if they are a model's outputs or others as large. */
struct kl_kept_tensors kl_kept_outputs(const struct kl_rule_input *input,
                                       const struct kl_moment *moment, uint32_t stack);

/* For outputs that are joined into one tensor, which this stack makes larger each time. */
struct kl_kept_tensors kl_joined_outputs(const struct kl_rule_input *input, uint32_t stack,
                                         double bytes);

/* Of the bytes that a line holds, the share that is gradients or optimizer state which the model's
 * parameters account for. Those fill up once. */
double kl_bounded_share(const struct kl_rule_input *input, const struct kl_moment *moment,
                        uint64_t site_key);

#endif

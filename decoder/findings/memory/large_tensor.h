/* One tensor that is far larger than the rest at a failure, with its copies and its gradients. */
#ifndef KL_FINDINGS_MEMORY_LARGE_TENSOR_H
#define KL_FINDINGS_MEMORY_LARGE_TENSOR_H

#include "decoder/findings/memory/tensor_summary.h"

struct kl_large_tensor {
    const char *reason; /* the metric */
    const char *remark; /* NULL if there is no such tensor */
    const char *advice; /* how to do without it */
    struct kl_site site;
    bool is_known_kind; /* logits or attention scores, whose size is no mistake */
};

struct kl_large_tensor kl_large_tensor_at(const struct kl_rule_input *input,
                                          const struct kl_moment *failure);

/* The one that could not be allocated. */
struct kl_tensor_group kl_failed_tensor(const struct kl_rule_input *input);

#endif

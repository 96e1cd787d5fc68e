/* What the two halves of tensor-cores-unused share. One has hardware counters, and the other only
 * times, names and shapes. */
#ifndef KL_FINDINGS_COMPUTE_TENSOR_CORES_H
#define KL_FINDINGS_COMPUTE_TENSOR_CORES_H

#include "decoder/findings/compute/compute_rule.h"

struct kl_check kl_check_tensor_core_counters(const struct kl_rule_input *input);

/* The size to pad a dimension to. */
uint64_t kl_padded_size(uint64_t size);

/* The size, which is 0 if unknown, and what to pad it to. */
void kl_add_dimension(struct kl_metrics *metrics, uint64_t size);

/* Of the arithmetic's time, on a GPU whose peaks are not known. `limits` may be NULL. The
 * data-centre chips have far faster Tensor Cores than the others. */
static inline double kl_left_by_tensor_cores(const struct kl_limits *limits)
{
    return limits && limits->minor == 0 && limits->major < 12 ? 0.2 : 0.5;
}

#endif

/* The FLOPs and bytes of one call of an operator, from its arguments' shapes. */
#ifndef KL_MODEL_KERNELS_OPERATOR_COST_H
#define KL_MODEL_KERNELS_OPERATOR_COST_H

#include "decoder/read/names.h"

enum kl_operator_kind {
    KL_IS_MATMUL,
    KL_IS_CONVOLUTION,
    KL_IS_ATTENTION,
    KL_IS_OTHER_OPERATOR,
};

/* An unknown figure is NAN. */
struct kl_operator_cost {
    enum kl_operator_kind kind;
    /* As PyTorch's FlopCounterMode counts them: only those of the first three kinds, and with
     * causal attention in full. */
    double flops;
    double needed_flops; /* without what a causal mask leaves out */
    double bytes;        /* each tensor once */
    unsigned type;       /* of the first matrix, input or query */
    /* Of a matmul: the largest of its contiguous dimensions that is no multiple of 16 bytes; or 0.
     * Where the strides are not known, any dimension may be such. */
    uint64_t unaligned_size;
    bool knows_strides;
    bool is_batched;
};

struct kl_operator_cost kl_cost_of_call(const struct kl_names *names,
                                        const struct kl_operator_call *call);

#endif

/* The most that a GPU can do, by its maker's figures. */
#ifndef KL_MODEL_KERNELS_GPU_PEAKS_H
#define KL_MODEL_KERNELS_GPU_PEAKS_H

#include "decoder/read/names.h"

enum kl_precision {
    KL_IN_FP64,
    KL_IN_FP32, /* on CUDA cores */
    KL_IN_TF32,
    KL_IN_16_BITS,
    KL_IN_8_BITS,
    KL_PRECISIONS,
};

/* Per nanosecond, with no sparsity. A precision that the GPU lacks has 0. */
struct kl_gpu_peaks {
    double flops[KL_PRECISIONS];
    double bytes;
};

/* All NAN for a GPU that is not known, or for a part of one. */
struct kl_gpu_peaks kl_peaks_of_gpu(const struct kl_names *names, unsigned device);

extern const char *const kl_precision_names[KL_PRECISIONS];

/* Nothing is then known of how much of the GPU a kernel could have used. */
static inline bool kl_has_part_of_gpu(const struct kl_names *names)
{
    return kl_fact(names, KL_FACT_GREEN_CONTEXTS) != NULL;
}

#define KL_PART_OF_GPU "the job has green contexts, so a kernel may have had only some of the SMs"

#endif

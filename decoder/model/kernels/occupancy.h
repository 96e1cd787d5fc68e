/* The theoretical occupancy of a launch, from its launch configuration alone. */
#ifndef KL_MODEL_KERNELS_OCCUPANCY_H
#define KL_MODEL_KERNELS_OCCUPANCY_H

#include "decoder/read/names.h"

enum {
    KL_WARP_THREADS = 32
};

struct kl_occupancy {
    double blocks;       /* that one SM holds at once; NAN if unknown */
    double share;        /* of the SM's warps */
    const char *limiter; /* "registers", "shared-memory" or "block-size"; NULL if nothing is lost */
};

/* Either pointer may be NULL. */
struct kl_occupancy kl_occupancy_of(const struct kl_limits *limits, const struct kl_kernel *kernel,
                                    double threads, double dynamic_shared_bytes);

#endif

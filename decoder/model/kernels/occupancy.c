#include "decoder/model/kernels/occupancy.h"

#include <math.h>

/* The same on every GPU since Volta, except that shared memory came in units of 256 before
 * Ampere. */
enum {
    SCHEDULERS = 4,
    REGISTER_UNIT = 256,
    SHARED_UNIT = 128,
};

static double rounded_up(double value, double unit)
{
    return ceil(value / unit) * unit;
}

struct kl_occupancy kl_occupancy_of(const struct kl_limits *limits, const struct kl_kernel *kernel,
                                    double threads, double dynamic_shared_bytes)
{
    const struct kl_occupancy unknown = {NAN, NAN, NULL};
    if (!limits || !limits->threads || !limits->blocks || !kernel || kernel->registers <= 0 ||
        kernel->static_shared_bytes < 0 || threads < 1)
        return unknown;
    double warps = ceil(threads / KL_WARP_THREADS);
    double most_warps = (double)limits->threads / KL_WARP_THREADS;
    double warp_registers = rounded_up((double)kernel->registers * KL_WARP_THREADS, REGISTER_UNIT);
    double shared_bytes = kernel->static_shared_bytes + dynamic_shared_bytes;
    const struct {
        const char *name;
        double blocks;
    } bounds[] = {
        {"block-size", fmin(limits->blocks, floor(most_warps / warps))},
        {"registers", floor(floor((double)limits->registers / SCHEDULERS / warp_registers) *
                            SCHEDULERS / warps)},
        {"shared-memory",
         floor(limits->shared_bytes /
               fmax(rounded_up(shared_bytes + limits->reserved_shared_bytes, SHARED_UNIT), 1))},
    };
    size_t least = 0;
    for (size_t index = 1; index < KL_COUNT(bounds); index++)
        least = bounds[index].blocks < bounds[least].blocks ? index : least;
    double share = bounds[least].blocks * warps / most_warps;
    return share > 0 ? (struct kl_occupancy){bounds[least].blocks, share,
                                             share < 1 ? bounds[least].name : NULL}
                     : unknown;
}

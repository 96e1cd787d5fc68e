#include "decoder/findings/kernels/roofline.h"

#include <math.h>

/* With every unit under this share of its peak, the kernel waits more than it works. */
#define LEAST_LIMITING_SHARE 0.6
#define BEST_SHARE 0.9 /* that a kernel gets from any unit */
/* What streams from DRAM keeps the L2 about as busy. */
#define DRAM_MARGIN 0.1
#define PATCHED_TOLERANCE 0.2
#define LEAST_TENSOR_SHARE 0.01

/* Each unit is as busy as its busiest part. */
static const struct {
    uint8_t counter;
    uint8_t unit;
} parts[] = {
    {KL_DRAM_SHARE, KL_BY_DRAM},       {KL_L2_SECTOR_SHARE, KL_BY_L2},
    {KL_L2_TAG_SHARE, KL_BY_L2},       {KL_L1_DATA_SHARE, KL_BY_L1},
    {KL_L1_OUTBOUND_SHARE, KL_BY_L1},  {KL_ISSUE_SHARE, KL_BY_COMPUTE},
    {KL_TENSOR_SHARE, KL_BY_COMPUTE},  {KL_FMA_SHARE, KL_BY_COMPUTE},
    {KL_ALU_SHARE, KL_BY_COMPUTE},     {KL_FP64_SHARE, KL_BY_COMPUTE},
    {KL_SPECIAL_SHARE, KL_BY_COMPUTE}, {KL_L2_INBOUND_SHARE, KL_BY_L2},
    {KL_L2_FABRIC_SHARE, KL_BY_L2},
};

/* A part that was not counted may be the busiest, unless another is at its peak. */
void kl_place_on_roofline(struct kl_kernel_stats *stats)
{
    bool is_whole = true;
    enum kl_limiter top = KL_BY_DRAM;
    for (unsigned unit = 0; unit < KL_UNITS; unit++)
        stats->unit_share[unit] = NAN;
    for (size_t index = 0; index < KL_COUNT(parts); index++) {
        double share = stats->counter[parts[index].counter];
        double *unit_share = &stats->unit_share[parts[index].unit];
        is_whole &= !isnan(share) ||
                    parts[index].counter >= KL_L2_INBOUND_SHARE; /* some chips lack these */
        *unit_share = fmax(*unit_share, share > 1 ? 1 : share);
        top = *unit_share > stats->unit_share[top] ? parts[index].unit : top;
    }
    double top_share = stats->unit_share[top];
    if (top == KL_BY_L2 && stats->unit_share[KL_BY_DRAM] >= top_share - DRAM_MARGIN)
        top = KL_BY_DRAM;
    bool is_known =
        stats->withheld == KL_JUDGED && (is_whole || stats->unit_share[top] >= KL_NEAR_ROOF_SHARE);
    stats->roof_share = is_known ? stats->unit_share[top] : NAN;
    stats->limiter = stats->roof_share >= LEAST_LIMITING_SHARE ? top : KL_BY_LATENCY;
    if (is_known && stats->limiter == KL_BY_LATENCY)
        stats->roof_share = top_share;
    if (is_known)
        return;
    stats->limiter = KL_BY_UNKNOWN;
    stats->withheld = stats->withheld == KL_JUDGED ? KL_NOT_MEASURED : stats->withheld;
}

const char *kl_limiter_name(enum kl_limiter limiter)
{
    static const char *const names[] = {"dram", "l2", "l1", "compute", "latency", NULL};
    return names[limiter];
}

const char *kl_limiter_label(enum kl_limiter limiter)
{
    static const char *const labels[] = {"DRAM",    "L2",      "L1 and shared memory",
                                         "compute", "latency", NULL};
    return labels[limiter];
}

struct kl_relief kl_no_relief(void)
{
    struct kl_relief relief;
    for (unsigned counter = 0; counter < KL_COUNTERS; counter++)
        relief.left[counter] = 1;
    return relief;
}

/* An unknown share of relief is none. */
void kl_relieve(struct kl_relief *relief, enum kl_limiter unit, double left)
{
    for (size_t index = 0; index < KL_COUNT(parts); index++) {
        if (parts[index].unit == unit)
            relief->left[parts[index].counter] = fmin(left, 1);
    }
}

void kl_relieve_traffic(struct kl_relief *relief, const struct kl_kernel_stats *stats, double left,
                        double needed_sectors)
{
    const double *counter = stats->counter;
    double shared = (counter[KL_SHARED_LOAD_WAVEFRONTS] + counter[KL_SHARED_STORE_WAVEFRONTS]) /
                    counter[KL_L1_WAVEFRONTS];
    double beyond_l1 = fmin(needed_sectors / counter[KL_L2_SECTORS], 1);
    kl_relieve(relief, KL_BY_DRAM, needed_sectors * KL_SECTOR_BYTES / counter[KL_DRAM_BYTES]);
    kl_relieve(relief, KL_BY_L2, beyond_l1);
    kl_relieve(relief, KL_BY_L1, beyond_l1);
    relief->left[KL_L1_DATA_SHARE] = fmin(shared + (1 - shared) * left, 1);
}

double kl_gain_from(const struct kl_kernel_stats *stats, const struct kl_relief *relief)
{
    double after = 0;
    for (size_t index = 0; index < KL_COUNT(parts); index++)
        after =
            fmax(after, stats->counter[parts[index].counter] * relief->left[parts[index].counter]);
    return fmax(1 - after / fmin(stats->roof_share, BEST_SHARE), 0);
}

bool kl_patched_agrees(const struct kl_kernel_stats *stats)
{
    return fabs(stats->counter[KL_PATCHED_INSTRUCTIONS] / stats->counter[KL_INSTRUCTIONS] - 1) <
           PATCHED_TOLERANCE;
}

/* A half-precision instruction works on two numbers. Tensor cores' work is not among these. */
static double operations_of(const struct kl_kernel_stats *stats)
{
    double operations = 0;
    for (unsigned adds = KL_FP32_ADDS; adds <= KL_FP16_ADDS; adds += KL_FP64_ADDS - KL_FP32_ADDS) {
        const double *count = &stats->counter[adds];
        operations += (adds == KL_FP16_ADDS ? 2 : 1) * (count[0] + count[1] + 2 * count[2]);
    }
    return kl_patched_agrees(stats) && stats->counter[KL_TENSOR_SHARE] < LEAST_TENSOR_SHARE
               ? operations
               : NAN;
}

static double quotient_of(const struct kl_kernel_stats *stats, enum kl_figure figure)
{
    const double *counter = stats->counter;
    double seconds = counter[KL_COUNTER_NS] / KL_SECOND;
    switch (figure) {
    case KL_DRAM_BYTES_A_SECOND:
        return counter[KL_DRAM_BYTES] / seconds;
    case KL_DRAM_PEAK:
        return counter[KL_DRAM_BYTES] / seconds / counter[KL_DRAM_SHARE];
    case KL_FLOPS:
        return operations_of(stats) / seconds;
    case KL_FLOPS_A_BYTE:
        return operations_of(stats) / counter[KL_DRAM_BYTES];
    case KL_RIDGE_RATIO:
        return fmax(fmax(counter[KL_FMA_SHARE], counter[KL_FP64_SHARE]), counter[KL_TENSOR_SHARE]) /
               counter[KL_DRAM_SHARE];
    case KL_LOAD_BYTES_A_SECTOR:
        return counter[KL_LOAD_BYTES] / counter[KL_LOAD_SECTORS];
    case KL_STORE_BYTES_A_SECTOR:
        return counter[KL_STORE_BYTES] / counter[KL_STORE_SECTORS];
    case KL_L1_HIT_RATE:
        return counter[KL_L1_HITS] / counter[KL_L1_SECTORS];
    case KL_L2_HIT_RATE:
        return counter[KL_L2_HITS] / counter[KL_L2_LOOKUPS];
    case KL_L2_SERVED_SHARE:
        return 1 - counter[KL_DRAM_BYTES] / KL_SECTOR_BYTES / counter[KL_L2_SECTORS];
    case KL_REREAD_FACTOR:
        return (counter[KL_DRAM_BYTES] - counter[KL_DRAM_WRITTEN_BYTES]) / stats->footprint_bytes;
    case KL_CONFLICT_SHARE:
        return (counter[KL_SHARED_LOAD_CONFLICTS] + counter[KL_SHARED_STORE_CONFLICTS]) /
               (counter[KL_SHARED_LOAD_WAVEFRONTS] + counter[KL_SHARED_STORE_WAVEFRONTS]);
    case KL_LOCAL_SHARE:
        return (counter[KL_LOCAL_LOAD_SECTORS] + counter[KL_LOCAL_STORE_SECTORS]) /
               counter[KL_L1_SECTORS];
    default:
        return counter[KL_THREAD_INSTRUCTIONS] / counter[KL_INSTRUCTIONS];
    }
}

double kl_figure(const struct kl_kernel_stats *stats, enum kl_figure figure)
{
    double value = quotient_of(stats, figure);
    bool is_share = figure == KL_L1_HIT_RATE || figure == KL_L2_HIT_RATE ||
                    figure == KL_L2_SERVED_SHARE || figure == KL_CONFLICT_SHARE ||
                    figure == KL_LOCAL_SHARE;
    return isfinite(value) ? fmin(fmax(value, 0), is_share ? 1 : INFINITY) : NAN;
}

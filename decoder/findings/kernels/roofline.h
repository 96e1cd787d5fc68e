/* What limits a kernel, and the figures that its counters come to. An unknown figure is NAN. */
#ifndef KL_FINDINGS_KERNELS_ROOFLINE_H
#define KL_FINDINGS_KERNELS_ROOFLINE_H

#include "decoder/findings/kernels/kernel_stats.h"

/* Sets its limiter and its shares, from its counters. */
void kl_place_on_roofline(struct kl_kernel_stats *stats);

/* NULL for KL_BY_UNKNOWN. The first is for programs. */
const char *kl_limiter_name(enum kl_limiter limiter);
const char *kl_limiter_label(enum kl_limiter limiter);

/* A fix, as what it leaves of each counted share. */
struct kl_relief {
    double left[KL_COUNTERS];
};

struct kl_relief kl_no_relief(void);
void kl_relieve(struct kl_relief *relief, enum kl_limiter unit, double left);

/* For a fix after which the kernel needs only so many sectors: `left` of those that L1 sees. */
void kl_relieve_traffic(struct kl_relief *relief, const struct kl_kernel_stats *stats, double left,
                        double needed_sectors);

/* The part of its time that a kernel would lose. Less load on a unit that does not limit it saves
 * nothing. */
double kl_gain_from(const struct kl_kernel_stats *stats, const struct kl_relief *relief);

enum kl_figure {
    KL_DRAM_BYTES_A_SECOND,
    KL_DRAM_PEAK,
    KL_FLOPS,
    KL_FLOPS_A_BYTE,
    KL_RIDGE_RATIO,
    KL_LOAD_BYTES_A_SECTOR,
    KL_STORE_BYTES_A_SECTOR,
    KL_L1_HIT_RATE,
    KL_L2_HIT_RATE,
    KL_L2_SERVED_SHARE, /* the chip counts every store as a hit; this is what DRAM is spared */
    KL_REREAD_FACTOR,
    KL_CONFLICT_SHARE,
    KL_LOCAL_SHARE,
    KL_THREADS_A_WARP,
    KL_FIGURES,
};

double kl_figure(const struct kl_kernel_stats *stats, enum kl_figure figure);

/* Whether the patched launch did the same work as the others. */
bool kl_patched_agrees(const struct kl_kernel_stats *stats);

#endif

/* A kernel fetches the same data from DRAM again and again. Low hit rates alone show nothing, since
 * the best streaming kernel has no hits at all. */
#include "decoder/findings/kernels/kernel_rule.h"

#define MOST_HIT_RATE 0.6
#define LEAST_REREAD_FACTOR 2.0
/* Less than this of the L2 cache would have stayed in it, so the kernel reaches more memory than
 * its arguments show: through a table of pointers, or a global. */
#define LEAST_L2_SHARE 0.25

static enum kl_verdict judge(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                             struct kl_diagnosis *diagnosis)
{
    const double *counter = stats->counter;
    const struct kl_limits *limits = input->kernels->limits;
    double l1_hits = kl_figure(stats, KL_L1_HIT_RATE);
    double l2_hits = kl_figure(stats, KL_L2_SERVED_SHARE);
    double factor = kl_figure(stats, KL_REREAD_FACTOR);
    if (l1_hits > MOST_HIT_RATE || l2_hits > MOST_HIT_RATE || factor < LEAST_REREAD_FACTOR)
        return KL_HEALTHY;
    if (isnan(l1_hits + l2_hits + factor) || !limits ||
        stats->footprint_bytes < LEAST_L2_SHARE * limits->l2_bytes)
        return KL_UNMEASURED;
    double needed_bytes =
        stats->footprint_bytes + fmin(counter[KL_DRAM_WRITTEN_BYTES], stats->footprint_bytes);
    struct kl_relief relief = kl_no_relief();
    kl_relieve(&relief, KL_BY_DRAM, needed_bytes / counter[KL_DRAM_BYTES]);
    kl_relieve(&relief, KL_BY_L2, needed_bytes / counter[KL_DRAM_BYTES]);
    relief.left[KL_L1_OUTBOUND_SHARE] = relief.left[KL_DRAM_SHARE];
    diagnosis->gain = kl_gain_from(stats, &relief);
    diagnosis->heading = "Poor cache locality";
    diagnosis->symptom =
        kl_format(input->arena,
                  "reads its %s from DRAM %s times over, and L1 serves %s of its accesses, L2 %s",
                  kl_bytes_clamped(stats->footprint_bytes).text, kl_number(factor).text,
                  kl_percent(l1_hits).text, kl_percent(l2_hits).text);
    diagnosis->advice = kl_advice_for(
        stats,
        "finish with each piece of the data before the next: swap the loops, or work in tiles that "
        "fit in shared memory or L2",
        "work on pieces that fit in the L2 cache, sort the indices of a gather, or use a matmul in "
        "place of a broadcast");
    kl_add_number(&diagnosis->metrics, "reread_factor", factor);
    kl_add_number(&diagnosis->metrics, "footprint_bytes", stats->footprint_bytes);
    kl_add_number(&diagnosis->metrics, "l1_hit_rate", l1_hits);
    kl_add_number(&diagnosis->metrics, "l2_served_share", l2_hits);
    kl_add_number(&diagnosis->metrics, "l2_hit_rate", kl_figure(stats, KL_L2_HIT_RATE));
    return KL_FAULTY;
}

struct kl_check kl_check_cache_locality(const struct kl_rule_input *input)
{
    return kl_check_kernels(
        input, &(struct kl_kernel_rule){
                   .judge = judge,
                   .unseen = "miss the caches, and whose arguments do not show all their memory"});
}

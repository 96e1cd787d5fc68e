/* The L2 cache has an atomic unit in each slice, and an address belongs to one slice. So atomics on
 * a few addresses queue at a few units, while the rest stay idle. */
#include "decoder/findings/kernels/kernel_rule.h"

/* On an H200, a unit that gets only float additions to one address is busy a third of the time. */
#define LEAST_BUSIEST_SHARE 0.25
#define LEAST_IMBALANCE 4

static enum kl_verdict judge(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                             struct kl_diagnosis *diagnosis)
{
    double mean = stats->counter[KL_ATOMIC_SHARE];
    double busiest = stats->counter[KL_BUSIEST_ATOMIC_SHARE];
    if (isnan(mean + busiest))
        return KL_UNMEASURED;
    if (busiest < LEAST_BUSIEST_SHARE || busiest < LEAST_IMBALANCE * mean)
        return KL_HEALTHY;
    /* L1 and the crossbar only look busy, since they wait behind the queue. */
    double other = fmax(stats->unit_share[KL_BY_DRAM], stats->unit_share[KL_BY_COMPUTE]);
    diagnosis->gain = 1 - fmax(mean / busiest, other / KL_NEAR_ROOF_SHARE);
    diagnosis->heading = "Contended atomics";
    diagnosis->symptom = kl_format(
        input->arena, "keeps one of the L2's atomic units %s busy, and the average one %s",
        kl_percent(fmin(busiest, 1)).text, kl_percent(mean).text);
    diagnosis->advice = kl_advice_for(
        stats,
        "add up within each block first, in shared memory or with a warp reduction, and make one "
        "atomic per block and address; sums of floats then round differently",
        "spread the indices over more destinations, or use a reduction such as sum or a matmul "
        "with a one-hot matrix; sums of floats then round differently");
    kl_add_number(&diagnosis->metrics, "atomic_share", mean);
    kl_add_number(&diagnosis->metrics, "busiest_atomic_share", busiest);
    return KL_FAULTY;
}

struct kl_check kl_check_atomics(const struct kl_rule_input *input)
{
    struct kl_check check = kl_check_kernels(
        input, &(struct kl_kernel_rule){.judge = judge,
                                        .unseen = "have no counters of atomics; record again with "
                                                  "this version",
                                        .line_cause = &(enum kl_line_cause){KL_LINE_IS_ATOMIC}});
    /* dominant-kernel finds such a kernel without these counters. */
    check.status = check.status == KL_UNAVAILABLE ? KL_NOTHING_TO_CHECK : check.status;
    return check;
}

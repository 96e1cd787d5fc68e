/* A warp's threads take different branches, so each instruction serves few of them. That costs time
 * only where instructions are the limit. */
#include "decoder/findings/kernels/kernel_rule.h"

/* Of the threads that a warp has. An even two-way branch leaves a little over half. */
#define MOST_ACTIVE_SHARE 0.6
/* One thread of a tensor-core kernel often issues its copies for all. */
#define MOST_TENSOR_SHARE 0.05

static enum kl_verdict judge(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                             struct kl_diagnosis *diagnosis)
{
    double threads = kl_figure(stats, KL_THREADS_A_WARP);
    double lanes = stats->threads / ceil(stats->threads / KL_WARP_THREADS);
    if (isnan(threads))
        return KL_UNMEASURED;
    if (!(threads <= MOST_ACTIVE_SHARE * lanes) || stats->limiter != KL_BY_COMPUTE ||
        stats->counter[KL_TENSOR_SHARE] > MOST_TENSOR_SHARE)
        return KL_HEALTHY;
    struct kl_relief relief = kl_no_relief();
    kl_relieve(&relief, KL_BY_COMPUTE, threads / lanes);
    diagnosis->gain = kl_gain_from(stats, &relief);
    diagnosis->heading = "Divergence";
    diagnosis->symptom = kl_format(input->arena, "has %s of a warp's %s threads active on average",
                                   kl_number(threads).text, kl_number(lanes).text);
    diagnosis->advice = kl_advice_for(
        stats,
        "arrange the work so that a warp's threads take the same branch and loop equally often",
        "group similar inputs together, or make the innermost dimension a multiple of 32");
    kl_add_number(&diagnosis->metrics, "threads_per_instruction", threads);
    return KL_FAULTY;
}

struct kl_check kl_check_divergence(const struct kl_rule_input *input)
{
    return kl_check_kernels(
        input, &(struct kl_kernel_rule){.judge = judge,
                                        .line_cause = &(enum kl_line_cause){KL_LINE_DIVERGES}});
}

/* A kernel waits on latency with too few warps to hide it, or has too few blocks to reach every SM.
 * A kernel that keeps some unit busy has all the warps that it needs. */
#include "decoder/findings/kernels/kernel_rule.h"
#include "decoder/model/kernels/gpu_peaks.h"

#define MOST_OCCUPANCY 0.3
#define ENOUGH_OCCUPANCY 0.6
#define MOST_GRID_SHARE 0.5
#define MOST_STATIC_GRID_SHARE 0.25
/* A short kernel with a small grid has little work, and more blocks would not shorten it. */
#define LEAST_LONG_NS (100.0 * KL_US)
#define LEAST_STATIC_LONG_NS (500.0 * KL_US)
/* Tensor-core kernels choose few, large warps. */
#define MOST_TENSOR_SHARE 0.05

static const char *fix_for(const char *limiter)
{
    if (strcmp(limiter, "registers") == 0)
        return "keep fewer values live in a thread, so that more blocks fit without spilling";
    if (strcmp(limiter, "shared-memory") == 0)
        return "use less shared memory per block, or more threads for the same amount";
    return "launch blocks of 128 threads or more";
}

static void add_metrics(const struct kl_kernel_stats *stats, const char *cause,
                        struct kl_metrics *metrics)
{
    kl_add_text(metrics, "cause", cause);
    kl_add_number(metrics, "achieved_occupancy", stats->counter[KL_OCCUPANCY]);
    kl_add_number(metrics, "theoretical_occupancy", stats->occupancy.share);
    kl_add_number(metrics, "blocks", stats->blocks);
    kl_add_number(metrics, "waves", stats->waves);
}

static void diagnose_grid(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                          struct kl_diagnosis *diagnosis)
{
    diagnosis->heading = "Low occupancy";
    diagnosis->symptom = kl_format(
        input->arena, "has %s block%s for %s SMs", kl_number(stats->blocks).text,
        kl_plural((uint64_t)stats->blocks), kl_number(input->kernels->multiprocessors).text);
    if (stats->waves < 1)
        diagnosis->symptom = kl_format(input->arena, "%s, which fills %s of one wave",
                                       diagnosis->symptom, kl_percent(stats->waves).text);
    diagnosis->advice = kl_advice_for(
        stats, "split the work over more blocks, or run several of these at once",
        "give the call more independent work, such as a larger batch, or run several at once");
    add_metrics(stats, "grid", &diagnosis->metrics);
}

static void diagnose_limit(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                           double occupancy, struct kl_diagnosis *diagnosis)
{
    const char *limiter = stats->occupancy.limiter;
    diagnosis->heading = "Low occupancy";
    diagnosis->symptom = kl_format(
        input->arena, "%s %s occupancy, limited by its %s",
        diagnosis->is_static ? "can reach at most" : "is latency-bound at",
        kl_percent(occupancy).text,
        strcmp(limiter, "registers") == 0 ? limiter
                                          : (*limiter == 's' ? "shared memory" : "block size"));
    diagnosis->advice = kl_advice_for(
        stats, fix_for(limiter),
        "try another tensor shape or dtype, so that the library picks another kernel");
    add_metrics(stats, limiter, &diagnosis->metrics);
}

/* Beside other streams' kernels, a small grid leaves nothing idle. */
static bool has_small_grid(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                           double share)
{
    return stats->blocks >= 1 && stats->blocks <= share * input->kernels->multiprocessors &&
           !input->kernels->overlap;
}

static enum kl_verdict judge(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                             struct kl_diagnosis *diagnosis)
{
    double occupancy = stats->counter[KL_OCCUPANCY];
    double least_left = stats->roof_share / KL_NEAR_ROOF_SHARE;
    if (stats->limiter != KL_BY_LATENCY)
        return KL_HEALTHY;
    if (has_small_grid(input, stats, MOST_GRID_SHARE) && stats->ns >= LEAST_LONG_NS) {
        diagnosis->gain = 1 - fmax(stats->blocks / input->kernels->multiprocessors, least_left);
        diagnose_grid(input, stats, diagnosis);
        return KL_FAULTY;
    }
    if (!(occupancy <= MOST_OCCUPANCY) || stats->counter[KL_TENSOR_SHARE] > MOST_TENSOR_SHARE ||
        input->kernels->overlap)
        return KL_HEALTHY;
    diagnosis->gain = 1 - fmax(occupancy / ENOUGH_OCCUPANCY, least_left);
    diagnosis->is_minor = stats->is_vendors;
    if (stats->occupancy.share < ENOUGH_OCCUPANCY && stats->waves >= 1)
        diagnose_limit(input, stats, occupancy, diagnosis);
    else if (stats->waves < MOST_GRID_SHARE && stats->ns >= LEAST_LONG_NS)
        diagnose_grid(input, stats, diagnosis);
    return diagnosis->heading ? KL_FAULTY : KL_HEALTHY;
}

/* A few blocks may still draw a good part of the DRAM's speed, so only half the idle SMs are
 * counted on. */
static bool suspect(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                    struct kl_diagnosis *diagnosis)
{
    if (kl_kernel_means(stats->signature, KL_SLOW_KERNEL)) /* dominant-kernel has the fix */
        return false;
    if (has_small_grid(input, stats, MOST_STATIC_GRID_SHARE) && stats->ns >= LEAST_STATIC_LONG_NS) {
        diagnosis->gain = 1 - 2 * stats->blocks / input->kernels->multiprocessors;
        /* Estimates cannot show what ran beside it, and a lone warp may be waiting on purpose. */
        diagnosis->is_minor =
            !input->kernels->has_one_stream || stats->blocks * stats->threads <= KL_WARP_THREADS;
        diagnose_grid(input, stats, diagnosis);
    } else if (stats->occupancy.share <= MOST_OCCUPANCY && !stats->is_vendors) {
        diagnosis->is_fact = diagnosis->is_minor = true;
        diagnose_limit(input, stats, stats->occupancy.share, diagnosis);
        diagnosis->advice = kl_format(input->arena, "if counters show that it is latency-bound, %s",
                                      diagnosis->advice);
    } else if (stats->waves < 1 && !stats->is_vendors && stats->ns >= LEAST_LONG_NS) {
        diagnosis->is_fact = diagnosis->is_minor = true;
        diagnose_grid(input, stats, diagnosis);
    }
    return diagnosis->heading != NULL;
}

struct kl_check kl_check_low_occupancy(const struct kl_rule_input *input)
{
    if (kl_has_part_of_gpu(&input->trace->names))
        return (struct kl_check){KL_UNAVAILABLE, KL_PART_OF_GPU};
    return kl_check_kernels(
        input, &(struct kl_kernel_rule){.judge = judge, .suspect = suspect, .yields = true});
}

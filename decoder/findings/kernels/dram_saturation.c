/* A kernel is as fast as DRAM lets it be. That is a ceiling, and a fault only where kernels pass
 * their results to one another through it. */
#include "decoder/findings/kernels/kernel_rule.h"

enum family {
    CHAINS = 1,
    AT_THE_ROOF,
};

static bool is_link(const struct kl_kernel_stats *from, const struct kl_kernel_stats *to)
{
    return to && from->next == to && from != to && from->handed_on_bytes > 0 &&
           from->limiter == KL_BY_DRAM && to->limiter == KL_BY_DRAM;
}

static double read_bytes(const struct kl_kernel_stats *stats)
{
    return stats->counter[KL_DRAM_BYTES] - stats->counter[KL_DRAM_WRITTEN_BYTES];
}

/* A loop's last kernel also hands on to its first, and fusing cannot remove that link too. So the
 * one into a cycle's heaviest kernel is left out. */
static bool closes_ring(const struct kl_kernel_list *kernels, const struct kl_kernel_stats *from)
{
    const struct kl_kernel_stats *at = from->next;
    for (size_t count = 0;
         count < kernels->count && is_link(at, at->next) && at->next >= from->next; count++) {
        at = at->next;
        if (at == from->next)
            return true;
    }
    return false;
}

static bool can_fuse(const struct kl_kernel_list *kernels, const struct kl_kernel_stats *from,
                     const struct kl_kernel_stats *to)
{
    return is_link(from, to) && !closes_ring(kernels, from);
}

/* What it would neither write for the next kernel nor read from the one before. */
static double fusable_bytes(const struct kl_kernel_list *kernels,
                            const struct kl_kernel_stats *stats)
{
    double read = 0;
    for (const struct kl_kernel_stats *from = kernels->stats;
         from < kernels->stats + kernels->count; from++) {
        if (can_fuse(kernels, from, stats))
            read = fmax(read, fmin(from->handed_on_bytes, read_bytes(stats)));
    }
    return read + (can_fuse(kernels, stats, stats->next)
                       ? fmin(stats->handed_on_bytes, stats->counter[KL_DRAM_WRITTEN_BYTES])
                       : 0);
}

static enum kl_verdict judge(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                             struct kl_diagnosis *diagnosis)
{
    if (stats->limiter != KL_BY_DRAM)
        return KL_HEALTHY;
    double fusable = fusable_bytes(input->kernels, stats) / stats->counter[KL_DRAM_BYTES];
    bool fuses = fusable > 0;
    if (!fuses && stats->roof_share < KL_NEAR_ROOF_SHARE)
        return KL_HEALTHY;
    diagnosis->gain = fuses ? fmin(fusable, 1) : NAN;
    diagnosis->is_fact = diagnosis->is_minor = !fuses;
    diagnosis->family = fuses ? CHAINS : AT_THE_ROOF;
    diagnosis->heading = "DRAM saturation";
    diagnosis->symptom = kl_format(
        input->arena, "runs at %s of peak DRAM bandwidth%s", kl_percent(stats->roof_share).text,
        fuses ? ", one of a chain of kernels that pass their results through DRAM" : "");
    diagnosis->advice =
        fuses ? kl_advice_for(stats, "move fewer bytes: fuse it with the kernels before and after",
                              "move fewer bytes: fuse the neighbouring operators (torch.compile, "
                              "or a fused operator or optimizer)")
              : "stop tuning: only moving fewer bytes helps, by a lower precision or by fusion";
    diagnosis->wont_help = "more occupancy, or another block size: DRAM bandwidth is the limit.";
    kl_add_text(&diagnosis->metrics, "cause", fuses ? "unfused-chain" : "at-the-roof");
    kl_add_number(&diagnosis->metrics, "dram_share", stats->roof_share);
    kl_add_number(&diagnosis->metrics, "dram_bytes_per_second",
                  kl_figure(stats, KL_DRAM_BYTES_A_SECOND));
    return KL_FAULTY;
}

struct kl_check kl_check_dram_saturation(const struct kl_rule_input *input)
{
    return kl_check_kernels(input, &(struct kl_kernel_rule){.judge = judge, .yields = true});
}

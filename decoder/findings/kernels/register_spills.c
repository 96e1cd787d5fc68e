/* A kernel keeps values in local memory, and that traffic limits it. Counters cannot tell a spill
 * from an array that is indexed at run time, so the advice covers both. */
#include "decoder/findings/kernels/kernel_rule.h"

#define LEAST_LOCAL_SHARE 0.25

enum {
    MOST_REGISTERS = 255,
    /* The slow paths of sin and printf take about 40, and are rarely run. */
    LEAST_SUSPECT_BYTES = 64,
};

static void advise(const struct kl_kernel_stats *stats, struct kl_diagnosis *diagnosis)
{
    diagnosis->heading = "Local memory";
    diagnosis->advice = kl_advice_for(
        stats,
        stats->registers >= MOST_REGISTERS
            ? "keep fewer values live (a smaller tile, or less unrolling): the kernel already uses "
              "all 255 registers"
            : "allow more registers (a higher -maxrregcount, looser __launch_bounds__, or more "
              "warps for a Triton tile), and index its arrays with constants",
        "give the library a smaller or more usual tensor shape or dtype, or let it tune its kernel "
        "(cudnn.benchmark, max-autotune)");
    diagnosis->wont_help = "a lower register cap, which causes spills.";
    kl_add_number(&diagnosis->metrics, "local_bytes", stats->local_bytes);
    kl_add_number(&diagnosis->metrics, "registers", stats->registers);
}

static enum kl_verdict judge(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                             struct kl_diagnosis *diagnosis)
{
    const double *counter = stats->counter;
    double local = kl_figure(stats, KL_LOCAL_SHARE);
    if (isnan(counter[KL_LOCAL_LOAD_SECTORS] + counter[KL_L1_SECTORS]))
        return KL_UNMEASURED;
    if (!(local >= LEAST_LOCAL_SHARE))
        return KL_HEALTHY;
    struct kl_relief relief = kl_no_relief();
    kl_relieve_traffic(&relief, stats, 1 - local, (1 - local) * counter[KL_L1_SECTORS]);
    if (kl_patched_agrees(stats))
        relief.left[KL_ISSUE_SHARE] =
            1 - counter[KL_LOCAL_REQUESTS] / counter[KL_PATCHED_INSTRUCTIONS];
    diagnosis->gain = kl_gain_from(stats, &relief);
    diagnosis->symptom = kl_format(
        input->arena, "spends %s of its L1 traffic on spilled registers or indexed arrays",
        kl_percent(local).text);
    kl_add_number(&diagnosis->metrics, "local_share", local);
    advise(stats, diagnosis);
    return KL_FAULTY;
}

static bool suspect(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                    struct kl_diagnosis *diagnosis)
{
    if (!(stats->local_bytes >= LEAST_SUSPECT_BYTES) || stats->is_vendors)
        return false;
    diagnosis->is_fact = diagnosis->is_minor = true;
    diagnosis->symptom =
        kl_format(input->arena,
                  "uses %s of local memory per thread; only counters mode can tell what that costs",
                  kl_bytes_clamped(stats->local_bytes).text);
    advise(stats, diagnosis);
    return true;
}

struct kl_check kl_check_register_spills(const struct kl_rule_input *input)
{
    return kl_check_kernels(
        input, &(struct kl_kernel_rule){.judge = judge,
                                        .line_cause = &(enum kl_line_cause){KL_LINE_SPILLS},
                                        .suspect = suspect});
}

/* Threads of a warp queue for the same bank of shared memory. A wide access takes several turns and
 * is no conflict. */
#include "decoder/findings/kernels/kernel_rule.h"

/* Lost arbitration counts too, and has reached a fifth of the turns. A two-way conflict is half. */
#define LEAST_CONFLICT_SHARE 0.3

static enum kl_verdict judge(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                             struct kl_diagnosis *diagnosis)
{
    const double *counter = stats->counter;
    double conflicts = 0;
    double wavefronts = 0;
    const char *doing = NULL;
    if (isnan(counter[KL_SHARED_LOAD_CONFLICTS] + counter[KL_L1_WAVEFRONTS]))
        return KL_UNMEASURED;
    for (unsigned stores = 0; stores < 2; stores++) {
        double turns = counter[KL_SHARED_LOAD_WAVEFRONTS + stores];
        double lost = fmin(counter[KL_SHARED_LOAD_CONFLICTS + stores], turns);
        if (!(lost > LEAST_CONFLICT_SHARE * turns))
            continue;
        conflicts += lost;
        wavefronts += turns;
        doing = doing ? "accesses" : (stores ? "stores" : "loads");
    }
    if (!doing)
        return KL_HEALTHY;
    struct kl_relief relief = kl_no_relief();
    relief.left[KL_L1_DATA_SHARE] = fmax(1 - conflicts / counter[KL_L1_WAVEFRONTS], 0);
    diagnosis->gain = kl_gain_from(stats, &relief);
    diagnosis->heading = "Bank conflicts";
    diagnosis->symptom =
        kl_format(input->arena, "spends %s of the wavefronts of its shared-memory %s on conflicts",
                  kl_percent(conflicts / wavefronts).text, doing);
    diagnosis->advice = kl_advice_for(
        stats, "pad the shared array's rows by one element, or swizzle its index",
        "make the operands contiguous, with sizes that are multiples of 8, so that the library "
        "picks another kernel");
    kl_add_number(&diagnosis->metrics, "conflict_share", conflicts / wavefronts);
    kl_add_text(&diagnosis->metrics, "access", doing);
    return KL_FAULTY;
}

struct kl_check kl_check_bank_conflicts(const struct kl_rule_input *input)
{
    return kl_check_kernels(
        input, &(struct kl_kernel_rule){.judge = judge,
                                        .line_cause = &(enum kl_line_cause){KL_LINE_CONFLICTS}});
}

/* By its counters, a matmul or a convolution runs outside the Tensor Cores, or feeds them an
 * element at a time. Only its name says that a kernel is one. */
#include "decoder/findings/compute/tensor_cores.h"
#include "decoder/findings/kernels/kernel_rule.h"

#define MOST_IDLE_SHARE 0.01
/* Where the fused multiply-adds are this idle, the kernel is mostly something else. */
#define LEAST_ARITHMETIC_SHARE 0.1
#define BEST_TENSOR_SHARE 0.8 /* aligned matmuls reach 64 to 80% on an H100 */

enum family {
    OWN,
    PRECISION,
    ALIGNMENT,
};

static bool is_matmul(const char *name)
{
    return kl_kernel_means(name, KL_MATMUL) && !kl_kernel_means(name, KL_THIN_MATMUL);
}

static bool is_unaligned(const char *name)
{
    const char *mark = strstr(name, "_align");
    return mark && (mark[6] == '1' || mark[6] == '2') && (mark[7] < '0' || mark[7] > '9');
}

/* 0 if no window saw it. */
static uint64_t unaligned_size_of(const struct kl_rule_input *input,
                                  const struct kl_kernel_stats *stats)
{
    KL_EACH_WORK (input->work, work) {
        const struct kl_call_key *name = &work->group->name;
        if (name->stack == stats->launch.stack && name->what == stats->launch.kernel &&
            name->size == stats->launch.grid)
            return work->cost.unaligned_size;
    }
    return 0;
}

static void diagnose_alignment(const struct kl_rule_input *input,
                               const struct kl_kernel_stats *stats, struct kl_diagnosis *diagnosis)
{
    double share = stats->counter[KL_TENSOR_SHARE];
    diagnosis->gain = 1 - fmax(share, stats->counter[KL_DRAM_SHARE]) / BEST_TENSOR_SHARE;
    diagnosis->family = ALIGNMENT;
    diagnosis->heading = "Tensor Cores underused";
    diagnosis->symptom =
        kl_format(input->arena, "has unaligned operands, and keeps the Tensor Cores %s busy",
                  kl_percent(share).text);
    diagnosis->advice =
        "pad the matrix dimensions, such as the vocabulary size, to multiples of 8, or "
        "better 64";
    uint64_t size = unaligned_size_of(input, stats);
    if (size)
        diagnosis->advice =
            kl_format(input->arena, "pad the dimension of %s to %s", kl_number((double)size).text,
                      kl_number((double)kl_padded_size(size)).text);
    kl_add_dimension(&diagnosis->metrics, size);
    kl_add_text(&diagnosis->metrics, "cause", "alignment");
}

static void diagnose_precision(const struct kl_rule_input *input,
                               const struct kl_kernel_stats *stats, struct kl_diagnosis *diagnosis)
{
    struct kl_relief relief = kl_no_relief();
    for (unsigned unit = KL_BY_L2; unit < KL_UNITS; unit++)
        kl_relieve(&relief, unit, kl_left_by_tensor_cores(input->kernels->limits));
    diagnosis->gain = kl_gain_from(stats, &relief);
    diagnosis->family = stats->is_vendors ? PRECISION : OWN;
    diagnosis->is_minor = !stats->is_vendors && stats->limiter != KL_BY_COMPUTE;
    diagnosis->heading = "Tensor Cores unused";
    diagnosis->symptom = kl_format(
        input->arena, "runs its matmul on CUDA cores, not Tensor Cores, at %s of their peak",
        kl_percent(stats->counter[KL_FMA_SHARE]).text);
    diagnosis->advice = kl_advice_for(
        stats,
        "call cuBLAS or use WMMA, in TF32 or a 16-bit type, if lower precision is acceptable",
        "allow TF32 (torch.set_float32_matmul_precision(\"high\"), or CUBLAS_TF32_TENSOR_OP_MATH) "
        "or use bfloat16, with sizes that are multiples of 8, if lower precision is acceptable");
    kl_add_text(&diagnosis->metrics, "cause", "precision");
}

static enum kl_verdict judge(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                             struct kl_diagnosis *diagnosis)
{
    const struct kl_limits *limits = input->kernels->limits;
    double share = stats->counter[KL_TENSOR_SHARE];
    if (!is_matmul(stats->name))
        return KL_HEALTHY;
    if (isnan(share) || !limits)
        return KL_UNMEASURED;
    kl_add_number(&diagnosis->metrics, "tensor_share", share);
    if (share > MOST_IDLE_SHARE && is_unaligned(stats->name))
        diagnose_alignment(input, stats, diagnosis);
    else if (share <= MOST_IDLE_SHARE && stats->counter[KL_FMA_SHARE] >= LEAST_ARITHMETIC_SHARE)
        diagnose_precision(input, stats, diagnosis);
    return diagnosis->heading ? KL_FAULTY : KL_HEALTHY;
}

struct kl_check kl_check_tensor_core_counters(const struct kl_rule_input *input)
{
    return kl_check_kernels(input, &(struct kl_kernel_rule){.judge = judge});
}

/* Matmuls run in plain FP32, or a dimension keeps them from the fast Tensor Core kernels. */
#include "decoder/findings/compute/tensor_cores.h"

#include "decoder/findings/kernels/kernel_stats.h"

/* Of their peaks, on an H200: cuBLAS's kernels for plain FP32, and for TF32. */
#define FP32_SHARE 0.8
#define TF32_SHARE 0.55
/* On a GPU whose TF32 is less than this much faster than FP32, only 16 bits are worth advising. */
#define LEAST_TF32_SPEED_UP 1.9
/* On an H200 the kernels for unaligned operands reach 10 to 25% of the peak. */
#define LEFT_BY_PADDING 0.2
#define MOST_UNALIGNED_ROOF_SHARE 0.3
#define LEAST_LEFT 0.1
#define SHORTEST_KERNEL_NS (5.0 * KL_US)

enum {
    /* Padding to 64 also fills the kernels' tiles, but would add much to a small dimension. */
    LARGE_DIMENSION = 1024,
    LARGE_MULTIPLE = 64,
    SMALL_MULTIPLE = 16,
};

uint64_t kl_padded_size(uint64_t size)
{
    uint64_t multiple = size >= LARGE_DIMENSION ? LARGE_MULTIPLE : SMALL_MULTIPLE;
    return (size + multiple - 1) / multiple * multiple;
}

void kl_add_dimension(struct kl_metrics *metrics, uint64_t size)
{
    kl_add_number(metrics, "dimension", size ? (double)size : NAN);
    kl_add_number(metrics, "padded_dimension", size ? (double)kl_padded_size(size) : NAN);
}

/* At that many FLOPs per nanosecond; or `usual`, if the shapes or the GPU are not known. */
static double left_at(const struct kl_rule_input *input, const struct kl_work *work, double rate,
                      double usual)
{
    double compute_ns = work->needed_flops / rate;
    double memory_ns = work->bytes / (KL_REACHABLE_BYTES_SHARE * input->work->peaks.bytes);
    double left = isnan(compute_ns + memory_ns) ? usual : fmax(compute_ns, memory_ns) / work->ns;
    return fmax(fmax(left, LEAST_LEFT), SHORTEST_KERNEL_NS * work->runs / work->ns);
}

static bool convolves(const struct kl_rule_input *input, const struct kl_work *work)
{
    return work->call
               ? work->cost.kind == KL_IS_CONVOLUTION
               : kl_kernel_means(work->signature, KL_CONVOLUTION) ||
                     kl_stack_means(&input->trace->names, kl_stack_of_work(work), KL_CONVOLVES);
}

/* Where TF32 is allowed, the library still picks plain FP32 for shapes that it suits. */
static bool allows_tf32(const struct kl_rule_input *input, bool for_convolutions)
{
    KL_EACH_WORK (input->work, work) {
        if (work->kind == KL_MATMUL_WORK && kl_kernel_means(work->signature, KL_IN_TF32_KERNEL) &&
            convolves(input, work) == for_convolutions)
            return true;
    }
    return false;
}

/* On ROCm, TF32 depends on the GPU, the library and PyTorch's release. */
static bool has_fast_tf32(const struct kl_rule_input *input)
{
    if (input->trace->source.is_of_rocm)
        return false;
    const double *peak = input->work->peaks.flops;
    const struct kl_limits *limits = input->kernels->limits;
    return isnan(*peak) ? !limits || limits->major >= 8
                        : peak[KL_IN_TF32] >= LEAST_TF32_SPEED_UP * peak[KL_IN_FP32];
}

static const char *precision_fix(const struct kl_rule_input *input, const struct kl_saving *saving)
{
    uint32_t stack = kl_stack_of_saving(input, saving);
    const char *narrower = kl_fix_at(input, KL_USES_16_BITS, stack, NULL);
    if (!has_fast_tf32(input))
        return kl_format(input->arena, "Use %s", narrower);
    enum kl_meaning setting =
        convolves(input, saving->largest) ? KL_ALLOWS_TF32_CONVOLUTIONS : KL_ALLOWS_TF32;
    return kl_format(input->arena, "%s; %s is faster still", kl_fix_at(input, setting, stack, NULL),
                     narrower);
}

static void check_precision(const struct kl_rule_input *input)
{
    const double *peak = input->work->peaks.flops;
    const struct kl_limits *limits = input->kernels->limits;
    const bool is_allowed[] = {allows_tf32(input, false), allows_tf32(input, true)};
    double rate = TF32_SHARE * peak[has_fast_tf32(input) ? KL_IN_TF32 : KL_IN_16_BITS];
    double usual =
        isnan(rate) ? kl_left_by_tensor_cores(limits) : FP32_SHARE * peak[KL_IN_FP32] / rate;
    struct kl_saving saving = {0};
    KL_EACH_WORK (input->work, work) {
        if (work->kind == KL_MATMUL_WORK && kl_kernel_means(work->signature, KL_ON_CUDA_CORES) &&
            !is_allowed[convolves(input, work)] && (!limits || limits->major >= 7))
            kl_save(&saving, work, left_at(input, work, rate, usual), true);
    }
    if (!saving.largest)
        return;
    struct kl_compute_wording wording = {
        "precision",
        kl_format(input->arena, "Tensor Cores unused: %s in plain FP32 take %s, most of all at %s.",
                  convolves(input, saving.largest) ? "convolutions" : "matmuls",
                  kl_saving_time_text(input, &saving), kl_line_of_saving(input, &saving)),
        precision_fix(input, &saving),
        "That lowers the precision: TF32 and fp16 keep 10 bits of the mantissa, and bf16 keeps 7."};
    kl_add_compute_finding(input, &saving, wording);
}

static bool is_unaligned(const struct kl_rule_input *input, const struct kl_work *work)
{
    if (work->kind != KL_MATMUL_WORK || convolves(input, work))
        return false;
    return kl_kernel_means(work->signature, KL_UNALIGNED) ||
           (work->cost.unaligned_size && work->cost.knows_strides && work->is_compute_bound &&
            work->precision > KL_IN_FP32 && work->roof_ns < MOST_UNALIGNED_ROOF_SHARE * work->ns);
}

static struct kl_compute_wording alignment_wording(const struct kl_rule_input *input,
                                                   const struct kl_saving *saving, uint64_t size)
{
    struct kl_arena *arena = input->arena;
    const char *where = kl_line_of_saving(input, saving);
    const char *time = kl_saving_time_text(input, saving);
    struct kl_compute_wording wording = {
        "alignment",
        kl_format(arena, "Tensor Cores underused: matmuls with unaligned operands at %s take %s.",
                  where, time),
        saving->largest->call
            ? "Start each matrix and each of its rows at a multiple of 16 bytes, as by calling "
              ".contiguous() on a slice"
            : "Pad the matrices' dimensions, such as the vocabulary size, to a multiple of 64",
        NULL};
    if (!size)
        return wording;
    wording.title = kl_format(
        arena,
        "Tensor Cores underused: a dimension of %s misaligns the matmuls at %s, which take %s.",
        kl_number((double)size).text, where, time);
    wording.fix =
        kl_format(arena, "Pad the matmuls' dimension from %s to %s, a multiple of %d",
                  kl_number((double)size).text, kl_number((double)kl_padded_size(size)).text,
                  size >= LARGE_DIMENSION ? LARGE_MULTIPLE : SMALL_MULTIPLE);
    wording.numerics = "The results change unless the added entries are zero or masked out.";
    return wording;
}

/* A size that changes with each batch, such as a length, has too little time for a finding of its
 * own, so all sizes share one. */
static void check_alignment(const struct kl_rule_input *input)
{
    struct kl_saving saving = {0};
    KL_EACH_WORK (input->work, work) {
        double rate = KL_REACHABLE_FLOPS_SHARE * input->work->peaks.flops[work->precision];
        if (is_unaligned(input, work))
            kl_save(&saving, work, left_at(input, work, rate, LEFT_BY_PADDING), true);
    }
    if (!saving.largest)
        return;
    uint64_t size = saving.largest->cost.unaligned_size;
    struct kl_finding *finding =
        kl_add_compute_finding(input, &saving, alignment_wording(input, &saving, size));
    if (finding)
        kl_add_dimension(&finding->metrics, size);
}

struct kl_check kl_check_tensor_cores_unused(const struct kl_rule_input *input)
{
    struct kl_check counted = kl_check_tensor_core_counters(input);
    if (counted.status == KL_FOUND || counted.status == KL_CLEAN)
        return counted;
    check_precision(input);
    check_alignment(input);
    struct kl_check check = kl_compute_check(input);
    return check.status == KL_NOTHING_TO_CHECK ? counted : check;
}

/* One kernel takes much of the time, and is far from every limit of the GPU. Counters show that for
 * any kernel. Without them it takes a kernel whose FLOPs and bytes are all that it has to do. */
#include <ctype.h>
#include <stdlib.h>

#include "decoder/findings/compute/compute_rule.h"
#include "decoder/findings/kernels/kernel_rule.h"

#define LOWERS_PRECISION "That lowers the precision."

#define LEAST_TIME_SHARE 0.2
#define MOST_ROOF_SHARE 0.1
/* Of the roof: what a fair kernel for the same work reaches. */
#define FAIR_ROOF_SHARE 0.4
#define LEAST_LEFT 0.05
#define LEAST_SHOWN_SHARE 0.01
/* A short kernel is slow for want of work, which is gpu-underused's. */
#define SHORTEST_NS (100.0 * KL_US)

struct kernel {
    uint64_t key;
    struct kl_saving saving;
    double runs;
    double known_ns;
    double roof_ns;
    double backward_ns;
    bool is_judged; /* by counters, or by another rule */
    bool streams;   /* it has no arithmetic to speak of */
};

static const char *small_share_text(const struct kl_rule_input *input, double share)
{
    return share < LEAST_SHOWN_SHARE ? "under 1%" : kl_keep(input->arena, kl_percent(share).text);
}

static const struct kl_framework_row *own_fix_of(const char *signature)
{
    const struct kl_framework_row *row = kl_kernel_means(signature, KL_SLOW_IN_FP32);
    return row ? row : kl_kernel_means(signature, KL_SLOW_KERNEL);
}

static enum kl_verdict judge(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                             struct kl_diagnosis *diagnosis)
{
    /* L1 and the L2's crossbar also count as busy while they wait for a queue further on. */
    double used = fmax(fmax(stats->unit_share[KL_BY_DRAM], stats->unit_share[KL_BY_COMPUTE]),
                       stats->counter[KL_L2_SECTOR_SHARE]);
    if (stats->share < LEAST_TIME_SHARE || stats->ns < SHORTEST_NS || input->kernels->overlap ||
        stats->limiter != KL_BY_LATENCY || !(used <= MOST_ROOF_SHARE) ||
        kl_kernel_means(stats->signature, KL_WAITING_KERNEL))
        return KL_HEALTHY;
    const struct kl_framework_row *row = own_fix_of(stats->signature);
    diagnosis->gain = 1 - fmax(used / FAIR_ROOF_SHARE, LEAST_LEFT);
    diagnosis->heading = "Dominant kernel";
    diagnosis->symptom =
        kl_format(input->arena, "takes %s of the time, at %s of any peak of the GPU",
                  kl_percent(stats->share).text, small_share_text(input, used));
    char *fix =
        kl_format(input->arena, "%s",
                  row ? kl_fix_of(input->arena, row, KL_SLOW_KERNEL, KL_PYTORCH, NULL)
                      : kl_advice_for(stats,
                                      "look for what its warps wait on: atomics on a few "
                                      "addresses, dependent loads or barriers",
                                      "try another operator, dtype or memory layout for the "
                                      "same result"));
    *fix = (char)tolower((unsigned char)*fix);
    diagnosis->advice = kl_kernel_means(stats->signature, KL_SLOW_IN_FP32)
                            ? kl_format(input->arena, "%s. That lowers the precision", fix)
                            : fix;
    return KL_FAULTY;
}

static bool is_judged(const struct kl_rule_input *input, uint32_t name_id)
{
    for (size_t index = 0; index < input->kernels->count; index++) {
        const struct kl_kernel_stats *stats = &input->kernels->stats[index];
        if (stats->name_id == name_id && (stats->is_warned_of || stats->withheld == KL_JUDGED))
            return true;
    }
    return false;
}

static struct kl_table list_kernels(const struct kl_rule_input *input)
{
    struct kl_table kernels = KL_TABLE_OF(struct kernel);
    KL_EACH_WORK (input->work, work) {
        const struct kl_name *name =
            work->signature ? kl_name(&input->trace->names, work->group->name.what, KL_NAME_KERNEL)
                            : NULL;
        if (!name)
            continue;
        struct kernel *kernel = kl_table_get(&kernels, name->kernel.name);
        bool is_known = !isnan(work->roof_ns) && work->kind != KL_SIMPLE_WORK;
        kl_save(&kernel->saving, work, 0, true);
        kernel->runs += work->runs;
        kernel->known_ns += is_known ? work->ns : 0;
        kernel->roof_ns += is_known ? work->roof_ns : 0;
        kernel->backward_ns += kl_is_in_backward(work->part) ? work->ns : 0;
        kernel->is_judged |= work->is_warned_of;
        kernel->streams = !kl_multiplies(work) && work->kind != KL_SIMPLE_WORK &&
                          work->kind != KL_UNKNOWN_WORK &&
                          !kl_kernel_means(work->signature, KL_GENERATED_KERNEL);
    }
    return kernels;
}

/* Without shapes, a kernel that only moves memory can have had no more than all of DRAM's activity.
 */
static double roof_share_of(const struct kl_rule_input *input, const struct kernel *kernel)
{
    const double *active_ns = input->time->totals->active_ns;
    if (2 * kernel->known_ns >= kernel->saving.ns)
        return kernel->roof_ns / kernel->known_ns;
    double most = active_ns[KL_DRAM_ACTIVITY] / active_ns[KL_ANY_ACTIVITY] /
                  (kernel->saving.ns / input->work->ns);
    return kernel->streams && most <= MOST_ROOF_SHARE ? most : NAN;
}

static void report(const struct kl_rule_input *input, struct kernel *kernel, double roof_share)
{
    struct kl_saving saving = {0};
    for (size_t index = 0; index < kernel->saving.works.count; index++)
        kl_save(&saving, kernel->saving.works.item[index].work,
                fmax(roof_share / FAIR_ROOF_SHARE, LEAST_LEFT), true);
    const struct kl_work *work = saving.largest;
    if (!work)
        return;
    const struct kl_framework_row *row = own_fix_of(work->signature);
    const char *where = kl_line_of_saving(input, &saving);
    const char *name = kl_kernel_name(input->sites, (uint32_t)work->group->name.what, false);
    struct kl_compute_wording wording = {
        work->is_compute_bound ? "compute" : "memory",
        kl_format(input->arena, "Dominant kernel: %s, %s %s, takes %s at %s of the GPU's peak %s.",
                  kl_clip(input->arena, name, KL_KERNEL_NAME_COLUMNS),
                  2 * kernel->backward_ns > saving.ns ? "in the backward pass of" : "at", where,
                  kl_saving_time_text(input, &saving), small_share_text(input, roof_share),
                  work->is_compute_bound ? "FLOP/s" : "memory bandwidth"),
        row ? kl_fix_of(input->arena, row, KL_SLOW_KERNEL, KL_PYTORCH, where)
            : kl_fix_at(input, KL_SLOW_KERNEL, kl_stack_of_saving(input, &saving), where),
        kl_kernel_means(work->signature, KL_SLOW_IN_FP32) ? LOWERS_PRECISION : NULL};
    struct kl_finding *finding = kl_add_compute_finding(input, &saving, wording);
    if (finding)
        kl_add_number(&finding->metrics, "roof_share", roof_share);
}

/* Returns whether a kernel is heavy enough, and nothing says how far it is from the roof. */
static bool check_by_shapes(const struct kl_rule_input *input)
{
    struct kl_table kernels = list_kernels(input);
    bool is_alone =
        !input->kernels->overlap && input->time->neighbour_share <= 0 && !input->gpu->has_turns;
    bool has_unknown = false;
    for (size_t index = 0; index < kernels.count; index++) {
        struct kernel *kernel = kl_table_at(&kernels, index);
        double ns = kernel->saving.ns;
        if (kl_time_share_of_work(input, ns) >= LEAST_TIME_SHARE &&
            ns >= SHORTEST_NS * kernel->runs && !kernel->is_judged &&
            !is_judged(input, (uint32_t)kernel->key)) {
            double roof_share = is_alone ? roof_share_of(input, kernel) : NAN;
            has_unknown |= isnan(roof_share);
            if (roof_share <= MOST_ROOF_SHARE)
                report(input, kernel, roof_share);
        }
        free(kernel->saving.works.item);
    }
    kl_table_free(&kernels);
    return has_unknown;
}

struct kl_check kl_check_dominant_kernel(const struct kl_rule_input *input)
{
    struct kl_check counted =
        kl_check_kernels(input, &(struct kl_kernel_rule){.judge = judge, .yields = true});
    bool has_unknown = check_by_shapes(input);
    struct kl_check check = kl_compute_check(input);
    if (check.status == KL_FOUND || (check.status == KL_CLEAN && !has_unknown))
        return check;
    return counted;
}

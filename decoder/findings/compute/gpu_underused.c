/* The GPU always has a kernel to run, but each is too small to fill it. */
#include "decoder/findings/compute/compute_rule.h"
#include "decoder/findings/kernels/kernel_stats.h"

/* Below this the GPU waits for the CPU, which is for other rules. */
#define LEAST_BUSY_SHARE 0.75
#define MOST_SM_SHARE 0.45
#define FULL_SM_SHARE 0.85
/* Of the busier of the Tensor Cores and DRAM: what jobs with large batches reach on an H200. */
#define FULL_UNIT_SHARE 0.3
/* A long kernel with few blocks is dominant-kernel's or low-occupancy's. */
#define LONGEST_SMALL_KERNEL_NS (50.0 * KL_US)
#define LEAST_SMALL_SHARE 0.7
/* With fewer matmuls than this, the job is no model that a batch could widen. */
#define LEAST_MATMUL_SHARE 0.1

struct use {
    double sm_share;
    double unit_share; /* NAN if unknown */
    bool is_sampled;
};

/* NVML has these from Hopper on. Else a kernel is taken to use an SM for each of its blocks. */
static struct use use_of(const struct kl_rule_input *input)
{
    const double *active_ns = input->time->totals->active_ns;
    double any_ns = active_ns[KL_ANY_ACTIVITY];
    if (any_ns >= KL_LEAST_SAMPLED_NS)
        return (struct use){
            active_ns[KL_SM_ACTIVITY] / any_ns,
            fmax(active_ns[KL_TENSOR_ACTIVITY], active_ns[KL_DRAM_ACTIVITY]) / any_ns, true};
    double filled_ns = 0;
    double roof_ns = 0;
    double known_ns = 0;
    KL_EACH_WORK (input->work, work) {
        double blocks = work->signature ? kl_call_size(&work->group->name) : 0;
        blocks = blocks > 0 ? blocks : INFINITY; /* a graph, or a profile with no grids */
        filled_ns += work->ns * fmin(blocks / input->kernels->multiprocessors, 1);
        roof_ns += isnan(work->roof_ns) ? 0 : work->roof_ns;
        known_ns += isnan(work->roof_ns) ? 0 : work->ns;
    }
    return (struct use){filled_ns / input->work->ns,
                        2 * known_ns >= input->work->ns ? roof_ns / known_ns : NAN, false};
}

static bool is_small(const struct kl_work *work)
{
    return work->group->name.role != KL_ROLE_GRAPH &&
           work->ns <= LONGEST_SMALL_KERNEL_NS * work->runs;
}

static void report(const struct kl_rule_input *input, struct use use)
{
    struct kl_saving saving = {0};
    double left = fmin(use.sm_share / FULL_SM_SHARE, use.unit_share / FULL_UNIT_SHARE);
    double runs = 0;
    KL_EACH_WORK (input->work, work) {
        if (is_small(work) && work->part != KL_IN_OPTIMIZER) {
            kl_save(&saving, work, left, false);
            runs += work->runs;
        }
    }
    if (!saving.largest)
        return;
    const char *where = kl_line_of_saving(input, &saving);
    struct kl_compute_wording wording = {
        "small-kernels",
        kl_format(input->arena,
                  "GPU underused: it is busy %s of the time, but its kernels, most of all at %s, "
                  "average %s and use %s of the SMs.",
                  kl_percent(input->time->busy_share).text, where, kl_time(saving.ns / runs).text,
                  kl_percent(use.sm_share).text),
        kl_fix_at(input, KL_LARGER_BATCH, kl_stack_of_saving(input, &saving), NULL),
        input->run->optimizer_steps ? "A larger batch changes how the model trains." : NULL};
    struct kl_finding *finding = kl_add_compute_finding(input, &saving, wording);
    if (!finding)
        return;
    finding->advice =
        kl_format(input->arena,
                  "%s. %s%sEach sample then takes about %s less time, though a step takes longer.",
                  wording.fix, wording.numerics ? wording.numerics : "",
                  wording.numerics ? " " : "", kl_percent(finding->gain_share).text);
    kl_add_number(&finding->metrics, "sm_share", use.sm_share);
    kl_add_text(&finding->metrics, "basis", use.is_sampled ? "counter-samples" : "grid-sizes");
}

struct kl_check kl_check_gpu_underused(const struct kl_rule_input *input)
{
    if (kl_has_part_of_gpu(&input->trace->names))
        return (struct kl_check){KL_UNAVAILABLE, KL_PART_OF_GPU};
    struct use use = use_of(input);
    double small_ns = 0;
    double matmul_ns = 0;
    KL_EACH_WORK (input->work, work) {
        small_ns += is_small(work) ? work->ns : 0;
        matmul_ns += is_small(work) && kl_multiplies(work) ? work->ns : 0;
    }
    double computing_share = input->time->category_ns[KL_BUSY_COMPUTE] / input->time->total_ns;
    bool is_alone = !input->kernels->overlap && input->time->neighbour_share <= 0;
    if (is_alone && computing_share >= LEAST_BUSY_SHARE && use.sm_share <= MOST_SM_SHARE &&
        !(use.unit_share >= FULL_UNIT_SHARE) && small_ns >= LEAST_SMALL_SHARE * input->work->ns &&
        matmul_ns >= LEAST_MATMUL_SHARE * small_ns)
        report(input, use);
    return kl_compute_check(input);
}

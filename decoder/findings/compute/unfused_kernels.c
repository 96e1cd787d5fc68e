/* Several memory-bound kernels pass their results through DRAM, where one kernel would do. */
#include <stdlib.h>

#include "decoder/findings/compute/chains.h"

#define REORDERS "Results differ only in their rounding."

/* Passes over the parameters: foreach Adam makes 20 and the fused one 7; SGD with momentum, 8 and
 * 5. */
#define LEFT_BY_FUSED_ADAM 0.37
#define LEFT_BY_FUSED_SGD 0.63
/* Plain SGD is one kernel already. */
#define LEAST_OPTIMIZER_KERNELS 2
#define MOST_TRIFLING_KERNELS 4

static const struct kl_framework_row *fusable_optimizer(const struct kl_rule_input *input,
                                                        const struct kl_work *work)
{
    if (work->part != KL_IN_OPTIMIZER ||
        (work->kind != KL_LIST_WORK && work->kind != KL_SIMPLE_WORK))
        return NULL;
    const struct kl_framework_row *row =
        kl_stack_means(&input->trace->names, kl_stack_of_work(work), KL_HAS_FUSED_FORM);
    return row ? row : kl_work_range_means(input, work, KL_HAS_FUSED_FORM);
}

static void check_optimizer(const struct kl_rule_input *input)
{
    struct kl_saving saving = {0};
    struct kl_table kernels = KL_TABLE_OF(uint64_t);
    const char *name = NULL;
    bool is_fused = false;
    KL_EACH_WORK (input->work, work)
        is_fused |= kl_kernel_means(work->signature, KL_UPDATES_IN_ONE_PASS) != NULL;
    KL_EACH_WORK (input->work, work) {
        const struct kl_framework_row *row = fusable_optimizer(input, work);
        if (!row || (is_fused && !kl_stack_means(&input->trace->names, kl_stack_of_work(work),
                                                 KL_HAS_FUSED_FORM)))
            continue;
        kl_table_get(&kernels, work->group->name.what);
        kl_save(&saving, work,
                strcmp(row->framework, "SGD") == 0 ? LEFT_BY_FUSED_SGD : LEFT_BY_FUSED_ADAM, false);
        name = saving.largest == work ? row->framework : name;
    }
    if (kernels.count >= LEAST_OPTIMIZER_KERNELS) {
        const char *where = kl_line_of_saving(input, &saving);
        struct kl_compute_wording wording = {
            "optimizer",
            kl_format(input->arena,
                      "Unfused kernels: %s's step at %s passes over its tensors once for each "
                      "operation, and takes %s.",
                      name, where, kl_saving_time_text(input, &saving)),
            kl_fix_at(input, KL_HAS_FUSED_FORM, kl_stack_of_saving(input, &saving), where),
            REORDERS};
        kl_add_compute_finding(input, &saving, wording);
    }
    free(saving.works.item);
    kl_table_free(&kernels);
}

static const char *cause_of(enum kl_meaning fix)
{
    if (fix == KL_HAND_WRITTEN_CHAIN)
        return "elementwise";
    return fix == KL_HAND_WRITTEN_GELU ? "activation"
                                       : (fix == KL_HAND_WRITTEN_NORM ? "norm" : "attention");
}

static const char *subject_of(const struct kl_rule_input *input, const struct kl_chain *chain,
                              const char *where)
{
    if (chain->fix == KL_HAND_WRITTEN_ATTENTION)
        return kl_format(input->arena,
                         "the attention at %s writes its scores to memory, and the passes over "
                         "them take",
                         where);
    if (!chain->kernels)
        return kl_format(input->arena, "chains of elementwise kernels, most of all at %s, take",
                         where);
    return kl_format(input->arena, "the %s at %s is %s kernels where one would do, and takes",
                     chain->fix == KL_HAND_WRITTEN_CHAIN
                         ? "formula"
                         : (chain->fix == KL_HAND_WRITTEN_GELU ? "GELU" : "norm"),
                     where, kl_number(chain->kernels).text);
}

/* A few operations on their own, with no model around them, are not worth a compiler. */
static bool is_trifling(const struct kl_rule_input *input, const struct kl_chain *chain)
{
    KL_EACH_WORK (input->work, work) {
        if (kl_multiplies(work))
            return false;
    }
    return chain->fix == KL_HAND_WRITTEN_CHAIN && chain->unlike_kernels <= MOST_TRIFLING_KERNELS;
}

/* dram-saturation has measured the same chains. */
static void report_chain(const struct kl_rule_input *input, struct kl_chain *chain)
{
    const char *where = kl_line_of_saving(input, &chain->saving);
    struct kl_compute_wording wording = {
        cause_of(chain->fix),
        kl_format(input->arena, "Unfused kernels: %s %s.", subject_of(input, chain, where),
                  kl_saving_time_text(input, &chain->saving)),
        chain->own_fix
            ? kl_fix_of(input->arena, chain->own_fix, chain->fix, KL_PYTORCH, where)
            : kl_fix_at(input, chain->fix, kl_stack_of_saving(input, &chain->saving), where),
        REORDERS};
    chain->saving.is_minor = kl_warning_of(input, "dram-saturation") || is_trifling(input, chain);
    kl_add_compute_finding(input, &chain->saving, wording);
}

/* Chains that are each too small for a warning may make one together, since compiling fuses all. */
static void report_chains(const struct kl_rule_input *input, struct kl_table *chains)
{
    struct kl_chain rest = {.fix = KL_HAND_WRITTEN_CHAIN};
    double small_gain = 0;
    for (size_t index = 0; index < chains->count; index++) {
        double gain = kl_gain_of(input, &((struct kl_chain *)kl_table_at(chains, index))->saving);
        small_gain += gain < KL_TIME_WARNING_SHARE ? gain : 0;
    }
    for (size_t index = 0; index < chains->count; index++) {
        struct kl_chain *chain = kl_table_at(chains, index);
        if (small_gain >= KL_TIME_WARNING_SHARE &&
            kl_gain_of(input, &chain->saving) < KL_TIME_WARNING_SHARE)
            kl_join_savings(&rest.saving, &chain->saving);
        else if (chain->saving.largest)
            report_chain(input, chain);
    }
    if (rest.saving.largest)
        report_chain(input, &rest);
}

struct kl_check kl_check_unfused_kernels(const struct kl_rule_input *input)
{
    kl_placed_works works = kl_place_work(input);
    struct kl_table chains = KL_TABLE_OF(struct kl_chain);
    kl_find_written_out_attention(input, &works, &chains);
    kl_find_elementwise_chains(input, &works, &chains);
    report_chains(input, &chains);
    check_optimizer(input);
    struct kl_check check = kl_compute_check(input);
    if (check.status == KL_CLEAN && !works.count)
        check = (struct kl_check){KL_NOTHING_TO_CHECK, "needs the Python stacks of a PyTorch job"};
    kl_table_free(&chains);
    free(works.item);
    return check;
}

#include "decoder/findings/compute/split.h"

#include <math.h>

#define LEAST_SHOWN_SHARE 0.005

const char *const kl_compute_part_names[KL_COMPUTE_PARTS] = {
    "products", "attention", "elementwise", "conversions", "optimizer", "recomputation", "other"};
const char *const kl_compute_part_labels[KL_COMPUTE_PARTS] = {"matmuls and convolutions",
                                                              "attention",
                                                              "elementwise and reductions",
                                                              "casts and copies",
                                                              "optimizer",
                                                              "recomputation",
                                                              "other kernels"};
const char *const kl_compute_part_words[KL_COMPUTE_PARTS] = {
    "matmuls", "attention", "elementwise", "copies", "optimizer", "recomputation", "other"};

enum kl_compute_part kl_compute_part_of(const struct kl_work *work)
{
    if (work->part == KL_IN_OPTIMIZER || work->part == KL_IN_RECOMPUTATION)
        return work->part == KL_IN_OPTIMIZER ? KL_OPTIMIZER_UPDATES : KL_RECOMPUTATION;
    if (kl_multiplies(work))
        return work->kind == KL_MATMUL_WORK ? KL_PRODUCTS : KL_ATTENTION;
    if (work->kind == KL_TRANSPOSING_WORK || work->kind == KL_COPYING_WORK)
        return KL_CONVERSIONS;
    return work->kind == KL_UNKNOWN_WORK ? KL_OTHER_KERNELS : KL_ELEMENTWISE;
}

double kl_time_share_of_work(const struct kl_rule_input *input, double ns)
{
    const struct kl_time_view *view = input->time;
    return ns / view->total_ns * fmin(view->busy_share * view->total_ns / input->work->ns, 1);
}

void kl_split_computing(const struct kl_rule_input *input, double share[KL_COMPUTE_PARTS])
{
    memset(share, 0, KL_COMPUTE_PARTS * sizeof *share);
    KL_EACH_WORK (input->work, work)
        share[kl_compute_part_of(work)] += kl_time_share_of_work(input, work->ns);
}

void kl_add_compute_rows(const struct kl_rule_input *input, struct kl_evidence_table *table)
{
    const struct kl_time_view *view = input->time;
    double share[KL_COMPUTE_PARTS];
    kl_split_computing(input, share);
    table->caption =
        kl_format(input->arena, "Computing by kind (GPU %u, as shares of the time%s)",
                  input->device_index, view->basis == KL_BASIS_EXACT ? "" : "; estimated");
    for (unsigned part = 0; part < KL_COMPUTE_PARTS; part++) {
        if (share[part] >= LEAST_SHOWN_SHARE)
            kl_add_row(table, kl_compute_part_labels[part],
                       kl_keep(input->arena, kl_percent(share[part]).text),
                       view->pace.stepped ? kl_format(input->arena, "%s per step",
                                                      kl_time(share[part] * view->pace.ns).text)
                                          : NULL);
    }
}

/* A GPU's computing, by what it is for. */
#ifndef KL_FINDINGS_COMPUTE_SPLIT_H
#define KL_FINDINGS_COMPUTE_SPLIT_H

#include "decoder/findings/compute/work.h"

enum kl_compute_part {
    KL_PRODUCTS,
    KL_ATTENTION,
    KL_ELEMENTWISE,
    KL_CONVERSIONS,
    KL_OPTIMIZER_UPDATES,
    KL_RECOMPUTATION,
    KL_OTHER_KERNELS,
    KL_COMPUTE_PARTS,
};

/* For programs, for a table, and for a sentence. */
extern const char *const kl_compute_part_names[KL_COMPUTE_PARTS];
extern const char *const kl_compute_part_labels[KL_COMPUTE_PARTS];
extern const char *const kl_compute_part_words[KL_COMPUTE_PARTS];

enum kl_compute_part kl_compute_part_of(const struct kl_work *work);

/* Of the steady time, for some of the work's. Where streams overlap, their kernels add up to more
 * than the GPU was busy, and each counts for less. */
double kl_time_share_of_work(const struct kl_rule_input *input, double ns);

/* Each part's share of the steady time. */
void kl_split_computing(const struct kl_rule_input *input, double share[KL_COMPUTE_PARTS]);
void kl_add_compute_rows(const struct kl_rule_input *input, struct kl_evidence_table *table);

#endif

/* What a report says about one GPU's computing: what it is for, and how far it is from the GPU's
 * peaks. It outlives the model. An unknown figure is NAN. */
#ifndef KL_FINDINGS_SUMMARY_COMPUTE_SUMMARY_H
#define KL_FINDINGS_SUMMARY_COMPUTE_SUMMARY_H

#include "decoder/findings/compute/split.h"

enum {
    KL_MAX_ROOFLINE_LINES = 12
};

/* One line's work of one kind, forward and backward. */
struct kl_roofline_line {
    struct kl_site site;
    enum kl_compute_part part;
    const char *operator_name; /* these two are of its heaviest call; either may be NULL */
    const char *inputs;
    double time_share;
    double flops_per_second;
    double bytes_per_second;
    double roof_share;
    double ridge_ratio; /* its FLOPs per byte, over those at which both peaks bind */
    bool is_compute_bound;
};

struct kl_compute_summary {
    double share[KL_COMPUTE_PARTS]; /* of the steady time */
    struct kl_evidence_table table;

    const char *why_no_flops; /* NULL if they are known */
    bool lacks_some_flops;    /* much time is in kernels that may have some */
    double flops_per_step;    /* with no recomputation, as are the rate and MFU */
    double recomputed_flops_per_step;
    double flops_per_second;
    double peak_flops_per_second;
    enum kl_precision peak_precision;
    double mfu;
    double hfu;
    double roof_share;              /* of the kernels whose FLOPs and bytes are known */
    double activity[KL_ACTIVITIES]; /* NVML's, as shares of the time */

    size_t line_count;
    struct kl_roofline_line line[KL_MAX_ROOFLINE_LINES];
};

/* NULL if the kernels were not timed. */
const struct kl_compute_summary *kl_compute_summary_of(const struct kl_rule_input *input);

/* Whether most of it is in kernels of a known kind. The summary may be NULL. */
bool kl_knows_computing(const struct kl_compute_summary *summary);

/* "118 TFLOP/s, MFU 12%; matmuls 36% of the time, elementwise 34%." */
const char *kl_computing_text(struct kl_arena *arena, const struct kl_compute_summary *summary);

#endif

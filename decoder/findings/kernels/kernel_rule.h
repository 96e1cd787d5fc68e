/* What the rules about kernels share. Each judges one kernel and launch configuration at a time. */
#ifndef KL_FINDINGS_KERNELS_KERNEL_RULE_H
#define KL_FINDINGS_KERNELS_KERNEL_RULE_H

#include <math.h>

#include "decoder/findings/kernels/roofline.h"
#include "decoder/findings/wording.h"

enum {
    KL_KERNEL_NAME_COLUMNS = 72
};

struct kl_diagnosis {
    double gain;     /* the part of the kernel's time; NAN if unknown */
    bool is_minor;   /* never a warning, whatever the gain */
    bool is_fact;    /* reported even with nothing to save */
    bool is_static;  /* from the launch alone */
    uint64_t family; /* kernels with the same one share a finding; if 0, those of one name do */
    const char *heading;
    const char *symptom; /* follows the kernel's name */
    const char *advice;
    const char *wont_help; /* may be NULL */
    struct kl_metrics metrics;
};

enum kl_verdict {
    KL_HEALTHY,
    KL_UNMEASURED, /* the counters that it takes are missing */
    KL_FAULTY,
};

struct kl_kernel_rule {
    enum kl_verdict (*judge)(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                             struct kl_diagnosis *diagnosis);
    /* For a kernel with no counters. May be NULL. */
    bool (*suspect)(const struct kl_rule_input *input, const struct kl_kernel_stats *stats,
                    struct kl_diagnosis *diagnosis);
    const char *unseen; /* what the kernels have or do, where that is so; may be NULL */
    const enum kl_line_cause *line_cause; /* that finds its lines inside a kernel; may be NULL */
    bool yields; /* to an earlier rule's warning, as all do about a vendor's kernel */
};

struct kl_check kl_check_kernels(const struct kl_rule_input *input,
                                 const struct kl_kernel_rule *rule);

/* Why too few of the kernels have counters, and what to do. */
const char *kl_why_no_counters(const struct kl_rule_input *input);

static inline const char *kl_advice_for(const struct kl_kernel_stats *stats, const char *own,
                                        const char *vendors)
{
    return stats->is_vendors ? vendors : own;
}

#endif

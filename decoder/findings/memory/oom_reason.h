/* When the job's own tensors are what does not fit: which of them, why, and the fix. */
#ifndef KL_FINDINGS_MEMORY_OOM_REASON_H
#define KL_FINDINGS_MEMORY_OOM_REASON_H

#include "decoder/findings/memory/oom_cause.h"

struct kl_oom_reason {
    const char *name; /* the metric; may be NULL */
    struct kl_site site;
    const char *because; /* a clause that follows the request, or NULL for how full the GPU was */
    const char *remark;  /* a sentence after that; may be NULL */
    const char *advice;
    const char *first_action; /* may be NULL */
    struct kl_oom_fix fix;
};

/* The cause must be KL_CAPACITY. */
struct kl_oom_reason kl_oom_reason_of(const struct kl_rule_input *input,
                                      const struct kl_oom_case *found, struct kl_site asker);

#endif

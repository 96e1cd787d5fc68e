/* Memory that was still growing when an allocation failed. No setting and no smaller batch does
 * more than postpone such a failure. */
#ifndef KL_FINDINGS_MEMORY_OOM_GROWTH_H
#define KL_FINDINGS_MEMORY_OOM_GROWTH_H

#include "decoder/findings/memory/oom_fix.h"

struct kl_oom_growth {
    const char *reason; /* the metric */
    const char *what;   /* a noun phrase */
    const char *advice; /* NULL if nothing was growing */
    struct kl_site site;
    double bytes;
};

/* From a warning of `leak` or `gc-cycles`; or else from what takes too few passes for those. */
struct kl_oom_growth kl_growth_at_failure(const struct kl_rule_input *input,
                                          const struct kl_failed_job *job,
                                          const struct kl_moment *failure);

#endif

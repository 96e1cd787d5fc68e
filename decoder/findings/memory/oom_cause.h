/* Why an allocation failed: which memory, that the job's own tensors did not need, stood between
 * it and success. */
#ifndef KL_FINDINGS_MEMORY_OOM_CAUSE_H
#define KL_FINDINGS_MEMORY_OOM_CAUSE_H

#include "decoder/findings/memory/breakdown.h"
#include "decoder/findings/memory/oom_growth.h"

enum kl_oom_cause {
    KL_CAPACITY,
    KL_FRAGMENTATION,
    KL_PENDING_FREES,
    KL_GRAPH_POOLS,
    KL_OTHER_LIBRARY,
    KL_OTHER_PROCESS,
    KL_OOM_CAUSES,
};

struct kl_oom_case {
    const struct kl_failed_alloc *failed_alloc;
    const struct kl_moment *moment;
    const struct kl_gpu_breakdown *breakdown;
    bool by_library; /* another than PyTorch, which may die before it has recorded its failure */
    bool is_capped;  /* the memory fraction stopped it, not the GPU's size */
    bool knows_limit;
    double own_library_bytes; /* outside PyTorch's cache, where that counts as the asker's */
    double limit_bytes;       /* the most that the asker could have held */
    double shortfall_bytes;   /* between the request and what could still be had */
    enum kl_oom_cause cause;
    double cause_bytes;
    bool is_estimate;
    const struct kl_prediction *setting; /* that would have been enough, or NULL */
    bool is_oversized;                   /* no GPU of this size could have met the request */
    struct kl_failed_job job;
    struct kl_oom_growth growth; /* only if it is to blame */
};

/* The caller frees its job. */
void kl_find_oom_case(const struct kl_rule_input *input, const struct kl_moment *moment,
                      struct kl_oom_case *found);

/* No allocator could have served the request with less than this taken off. NAN if one could have,
 * or the limit is unknown. */
double kl_excess_bytes(const struct kl_oom_case *found);

#endif

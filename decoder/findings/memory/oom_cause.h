/* Why an allocation failed: which memory, that the job's own tensors did not need, stood between
 * it and success. */
#ifndef KL_FINDINGS_MEMORY_OOM_CAUSE_H
#define KL_FINDINGS_MEMORY_OOM_CAUSE_H

#include "decoder/findings/memory/allocator_settings.h"
#include "decoder/findings/memory/breakdown.h"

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
    const struct kl_prediction *setting; /* that would have served the request, or NULL */
};

struct kl_oom_case kl_oom_case_of(const struct kl_rule_input *input,
                                  const struct kl_moment *moment);

#endif

/* Memory that another library keeps outside PyTorch's allocator: its cache, or its own pool. */
#ifndef KL_FINDINGS_MEMORY_LIBRARY_MEMORY_H
#define KL_FINDINGS_MEMORY_LIBRARY_MEMORY_H

#include "decoder/findings/memory/kept_tensors.h"

/* For an allocation from the driver. The reason is NULL for a library that has no known fix. */
struct kl_kept_tensors kl_kept_by_library(const struct kl_rule_input *input, uint32_t stack,
                                          uint32_t native_stack);

/* For a rule that found nothing: it is unavailable if a framework has a pool of its own on this
 * GPU, whose tensors the trace does not show. */
struct kl_check kl_clean_but_for_pools(const struct kl_rule_input *input);

#endif

/* Every byte of a device at one moment, adding up to what nvidia-smi shows:
 *
 *   process = reserved by PyTorch - unmapped + libraries + context + remainder
 *   used    = process + other processes
 *
 * An unknown figure is NAN. It outlives the model. */
#ifndef KL_FINDINGS_MEMORY_BREAKDOWN_H
#define KL_FINDINGS_MEMORY_BREAKDOWN_H

#include "decoder/findings/memory/tensor_summary.h"

struct kl_library {
    const char *name;
    uint64_t bytes;
    uint64_t allocations;
    struct kl_site site; /* these four are of its largest */
    uint32_t stack;
    uint32_t native_stack;
    uint64_t largest_bytes;
};

struct kl_gpu_breakdown {
    const char *moment; /* "peak", "oom", "step", "time" or "end" */
    double at_ns;
    bool has_cache;
    bool has_segments; /* else inactive split and reusable bytes cannot be told apart */
    struct kl_cache_breakdown cache;
    uint64_t unmapped_bytes;
    const struct kl_tensor_summary *tensors;

    size_t library_count;
    struct kl_library *library; /* largest first */
    double library_bytes;
    double context_bytes;
    double neighbour_bytes;
    double remainder_bytes; /* also holds whichever of those two is unknown */
    double process_bytes;
    double used_bytes;
    double free_bytes;
    double total_bytes;

    struct kl_evidence_table table; /* all of it, and the owners */
};

/* The moment must be whole. */
struct kl_gpu_breakdown *kl_gpu_breakdown_at(const struct kl_rule_input *input,
                                             const struct kl_moment *moment, const char *name,
                                             const char *caption);

/* For a first screen: the same, with the smallest items taken together. */
void kl_add_brief_breakdown_rows(const struct kl_rule_input *input,
                                 const struct kl_gpu_breakdown *breakdown,
                                 struct kl_evidence_table *table);

/* Only PyTorch's part. */
void kl_add_cache_rows(const struct kl_rule_input *input, const struct kl_moment *moment,
                       const char *when, struct kl_evidence_table *table);

/* The moment of the GPU's last failed allocation, or NULL if the trace does not show its state. */
const struct kl_moment *kl_failure_moment(const struct kl_rule_input *input);

/* "cuBLAS" for its files, and the file's own name for a library that has no other. */
const char *kl_library_name(const struct kl_rule_input *input, uint32_t native_stack);

#endif

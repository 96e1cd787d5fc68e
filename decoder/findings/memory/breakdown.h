/* Every byte of a device at one moment, adding up to what nvidia-smi shows:
 *
 *   process = reserved by PyTorch + libraries + context + remainder
 *   used    = process + other processes
 *
 * An unknown figure is NAN. It outlives the model. */
#ifndef KL_FINDINGS_MEMORY_BREAKDOWN_H
#define KL_FINDINGS_MEMORY_BREAKDOWN_H

#include "decoder/findings/rule.h"

struct kl_library {
    const char *name;
    uint64_t bytes;
    uint64_t allocations;
    struct kl_site site; /* of its largest */
    uint64_t largest_bytes;
};

struct kl_account {
    const char *moment; /* "peak", "oom", "step", "time" or "end" */
    double at_ns;
    bool has_cache;
    bool has_segments; /* else stranded and reusable cannot be told apart */
    struct kl_ledger cache;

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

    struct kl_exhibit exhibit; /* all of it, and the owners */
};

/* The moment must be whole. */
struct kl_account *kl_account_at(const struct kl_inquiry *inquiry, const struct kl_moment *moment,
                                 const char *name, const char *caption);

/* For a first screen: the same, with the smallest items taken together. */
void kl_exhibit_briefly(const struct kl_inquiry *inquiry, const struct kl_account *account,
                        struct kl_exhibit *exhibit);

/* Only PyTorch's part. */
void kl_exhibit_ledger(const struct kl_inquiry *inquiry, const struct kl_moment *moment,
                       const char *when, struct kl_exhibit *exhibit);

/* The moment of the device's last refusal, or NULL if the trace does not show its state. */
const struct kl_moment *kl_refusal_moment(const struct kl_device_model *device);

/* "cuBLAS" for its files, and the file's own name for a library that has no other. */
const char *kl_library_name(const struct kl_inquiry *inquiry, uint32_t native_stack);

#endif

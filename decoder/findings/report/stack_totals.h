/* One device's memory at its peak, and its GPU time, by whole stack: for flame graphs and pprof. */
#ifndef KL_FINDINGS_REPORT_STACK_TOTALS_H
#define KL_FINDINGS_REPORT_STACK_TOTALS_H

#include "decoder/model/loaded_trace.h"

struct kl_flame_row {
    uint64_t key;
    uint32_t stack;
    const char *leaf; /* a kernel, or a library's mark; may be NULL */
    double amount;    /* bytes as requested, or nanoseconds */
    double count;     /* blocks, or runs */
};

/* Tables of kl_flame_row, for the caller to free. Empty if the trace does not show it. */
struct kl_table kl_memory_by_stack(const struct kl_loaded_trace *loaded,
                                   const struct kl_device_model *device);
struct kl_table kl_time_by_stack(struct kl_loaded_trace *loaded,
                                 const struct kl_device_model *device);

#endif

/* The hardware counters of one launch. Each value is a KL_COUNTER record with one of these for its
 * operation, and the records of one launch share a sequence number. Never renumber. */
#ifndef KL_FORMAT_COUNTERS_H
#define KL_FORMAT_COUNTERS_H

#include <string.h>

#include "libkernalin/format/record.h"

/* A share is of the unit's own peak, over the kernel's whole length, from 0 to 1. */
enum kl_counter {
    KL_COUNTER_NS,
    KL_DRAM_BYTES,
    KL_DRAM_WRITTEN_BYTES,
    KL_DRAM_SHARE,
    KL_L2_SECTORS, /* that the SMs asked for */
    KL_L2_SECTOR_SHARE,
    KL_L2_TAG_SHARE,
    KL_ISSUE_SHARE,
    KL_ACTIVE_SHARE, /* of SMs that have any warp */
    KL_OCCUPANCY,    /* of those SMs */
    KL_INSTRUCTIONS,
    KL_THREAD_INSTRUCTIONS,
    KL_TENSOR_SHARE,
    KL_L1_DATA_SHARE,
    KL_L1_WAVEFRONTS,
    KL_L1_OUTBOUND_SHARE,
    KL_FMA_SHARE,
    KL_ALU_SHARE,
    KL_FP64_SHARE,
    KL_SPECIAL_SHARE,
    KL_L1_SECTORS,
    KL_L1_HITS,
    KL_LOCAL_LOAD_SECTORS,
    KL_LOCAL_STORE_SECTORS,
    KL_SHARED_LOAD_CONFLICTS,
    KL_SHARED_STORE_CONFLICTS,
    KL_SHARED_LOAD_WAVEFRONTS,
    KL_SHARED_STORE_WAVEFRONTS,

    /* Down to the blank line, these come from a patched copy of the kernel, whose time means
     * nothing. */
    KL_PATCHED_INSTRUCTIONS,
    KL_GLOBAL_BYTES,
    KL_LOAD_BYTES,
    KL_STORE_BYTES,
    KL_LOAD_SECTORS,
    KL_STORE_SECTORS,
    KL_LOAD_REQUESTS,
    KL_STORE_REQUESTS,
    KL_LOCAL_REQUESTS,
    KL_FP32_ADDS,
    KL_FP32_PRODUCTS,
    KL_FP32_FMAS,
    KL_FP64_ADDS,
    KL_FP64_PRODUCTS,
    KL_FP64_FMAS,
    KL_FP16_ADDS,
    KL_FP16_PRODUCTS,
    KL_FP16_FMAS,

    KL_L2_INBOUND_SHARE,
    KL_L2_FABRIC_SHARE, /* between the L2's halves, on chips that have two */
    KL_L2_LOOKUPS,
    KL_L2_HITS,
    KL_ATOMIC_SHARE,         /* of the L2's atomic units */
    KL_BUSIEST_ATOMIC_SHARE, /* of the one that has most to do */
    KL_COUNTERS,

    /* A device address among the launch's arguments, or KL_UNKNOWN if some could not be read. */
    KL_ARGUMENT = 128,
    KL_NEXT_ARGUMENT, /* the same, of the launch that came straight after */
    /* Plus an enum kl_line_cause: a line of the kernel's own source, by kl_pack_line. */
    KL_SOURCE_LINE,
};

/* What the lines of a kernel are ranked by. */
enum kl_line_cause {
    KL_LINE_WASTES_SECTORS,
    KL_LINE_CONFLICTS,
    KL_LINE_SPILLS,
    KL_LINE_IS_ATOMIC,
    KL_LINE_DIVERGES,
    KL_LINE_CAUSES,
};

enum {
    KL_LINES_PER_CAUSE = 3 /* KL_ARGUMENT_INDEX is the rank */
};

/* A stack, and above bit 32 the line's share of the kernel's count. */
static inline uint64_t kl_pack_line(uint32_t frame, double share)
{
    return (uint64_t)(share * KL_WHOLE_SHARE) << 32 | frame;
}

/* The other fields are those of the launch. */
enum kl_counter_field {
    KL_ARGUMENT_INDEX = 0,
    KL_COUNTER_VALUE = KL_LAUNCH_FIELDS, /* the bits of a double, or an address */
    KL_COUNTER_FIELDS,
};

enum {
    KL_MAX_ADDRESSES = 16
};

/* What the whole GPU did in one interval. Shares are in hundredths
 * of a percent. */
enum kl_pm_sample_field {
    KL_PM_SAMPLE_DRAM_READ,
    KL_PM_SAMPLE_DRAM_WRITE,
    KL_PM_SAMPLE_SM,
    KL_PM_SAMPLE_TENSOR,
    KL_PM_SAMPLE_SHARES,
    KL_PM_SAMPLE_NS = KL_PM_SAMPLE_SHARES,
    KL_PM_SAMPLE_START = KL_WORK_START, /* the same field as in an activity */
    KL_PM_SAMPLE_FIELDS,
};

static inline bool kl_contains_any(const char *text, const char *const *marks)
{
    for (; text && *marks; marks++) {
        if (strstr(text, *marks))
            return true;
    }
    return false;
}

/* By its name, whether a kernel spends its time waiting: for another GPU, or for a clock. */
static inline bool kl_kernel_waits(const char *name)
{
    static const char *const collectives[] = {
#define COLLECTIVE_KERNEL(framework, text) text,
#include "libkernalin/format/collective_kernels.def"
#undef COLLECTIVE_KERNEL
        NULL};
    /* Leaving a kernel unmeasured is harmless, so these may match too much. */
    static const char *const likely[] = {"nccl",      "nvshmem",     "deep_ep",    "allreduce",
                                         "AllReduce", "all_reduce",  "all_gather", "reduce_scatter",
                                         "barrier",   "spin_kernel", NULL};
    return kl_contains_any(name, collectives) || kl_contains_any(name, likely);
}

#endif

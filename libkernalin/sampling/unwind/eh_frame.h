/* Reads from a module's .eh_frame how to get from a frame to its caller's. Sampler thread only. */
#ifndef KL_SAMPLING_UNWIND_EH_FRAME_H
#define KL_SAMPLING_UNWIND_EH_FRAME_H

#include <stdbool.h>
#include <stdint.h>

#include "libkernalin/sampling/unwind/registers.h"

/* No register is saved at these offsets. */
enum {
    KL_REGISTER_UNCHANGED,
    KL_REGISTER_LOST
};

/* The CFA is the stack pointer that the caller had before its call. */
struct kl_frame_rule {
    uintptr_t function;
    uintptr_t cfa_register_since;
    enum kl_register cfa_register; /* KL_OTHER_REGISTER if the CFA cannot be computed */
    int32_t cfa_offset;
    int32_t saved_at[KL_OTHER_REGISTER + 1]; /* from the CFA */
};

/* False if the table has no entry for this address, or one that cannot be read. */
bool kl_find_frame_rule(uintptr_t eh_frame_hdr, uintptr_t pc, struct kl_frame_rule *rule);

#endif

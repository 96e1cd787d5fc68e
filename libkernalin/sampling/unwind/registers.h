/* The registers that a walk follows, in the order in which perf gives them. */
#ifndef KL_SAMPLING_UNWIND_REGISTERS_H
#define KL_SAMPLING_UNWIND_REGISTERS_H

#include <stdint.h>

#ifdef __aarch64__

enum kl_register {
    KL_FP,
    KL_LR,
    KL_SP,
    KL_PC,
    KL_OTHER_REGISTER,
    KL_RETURN_REGISTER = KL_LR,
};

#define KL_DWARF_REGISTERS 29, 30, 31, 32
#define KL_PERF_REGISTERS                                                                 \
    (1ULL << PERF_REG_ARM64_X29 | 1ULL << PERF_REG_ARM64_LR | 1ULL << PERF_REG_ARM64_SP | \
     1ULL << PERF_REG_ARM64_PC)

/* A return address may have been signed. A CPU without pointer authentication ignores xpaclri. */
static inline uintptr_t kl_code_address(uintptr_t return_address)
{
    register uintptr_t link __asm__("x30") = return_address;
    __asm__("hint #7" : "+r"(link));
    return link;
}

#else

enum kl_register {
    KL_RBX,
    KL_FP,
    KL_SP,
    KL_PC,
    KL_OTHER_REGISTER,
    KL_RETURN_REGISTER = KL_PC,
};

#define KL_DWARF_REGISTERS 3, 6, 7, 16
#define KL_PERF_REGISTERS \
    (1 << PERF_REG_X86_BX | 1 << PERF_REG_X86_BP | 1 << PERF_REG_X86_SP | 1 << PERF_REG_X86_IP)

static inline uintptr_t kl_code_address(uintptr_t return_address)
{
    return return_address;
}

#endif

#endif

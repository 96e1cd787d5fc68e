/* The entry points, for aarch64. */

.macro stub
    hint #34 /* bti c */
    mov w9, #route
    b kl_enter_hook
.endm

#include "injector/cuda/stubs.inc"

#define FRAME_BYTES (16 + 8 * KL_MAX_ARGUMENTS)

    .section .text.hot, "ax", %progbits
    .type kl_enter_hook, %function
    .balign 16
kl_enter_hook:
    .cfi_startproc
    stp x29, x30, [sp, #-FRAME_BYTES]!
    .cfi_def_cfa_offset FRAME_BYTES
    .cfi_offset x29, -FRAME_BYTES
    .cfi_offset x30, 8 - FRAME_BYTES
    mov x29, sp
    stp x0, x1, [sp, #16]
    stp x2, x3, [sp, #32]
    stp x4, x5, [sp, #48]
    stp x6, x7, [sp, #64]
    mov w0, w9
    add x1, sp, #16
    add x2, sp, #FRAME_BYTES
    bl kl_enter_route
    ldp x29, x30, [sp], #FRAME_BYTES
    .cfi_restore x29
    .cfi_restore x30
    .cfi_def_cfa_offset 0
    ret
    .cfi_endproc
    .size kl_enter_hook, . - kl_enter_hook

/* The chosen dlsym is reached by a jump, with the caller's own return address. See routes.c. */
    .text
    .globl dlsym
    .type dlsym, %function
    .balign 16
dlsym:
    .cfi_startproc
    hint #34 /* bti c */
    stp x29, x30, [sp, #-32]!
    .cfi_def_cfa_offset 32
    .cfi_offset x29, -32
    .cfi_offset x30, -24
    mov x29, sp
    stp x0, x1, [sp, #16]
    bl kl_choose_dlsym
    mov x16, x0
    ldp x0, x1, [sp, #16]
    ldp x29, x30, [sp], #32
    .cfi_restore x29
    .cfi_restore x30
    .cfi_def_cfa_offset 0
    br x16
    .cfi_endproc
    .size dlsym, . - dlsym

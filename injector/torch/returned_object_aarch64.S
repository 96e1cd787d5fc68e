/* See returned_object.h. The result's address is in d0, and the function's in d1. */
    .text
    .globl kl_call_with_result
    .hidden kl_call_with_result
    .type kl_call_with_result, %function
    .balign 16
kl_call_with_result:
    .cfi_startproc
    hint #34 /* bti c */
    fmov x8, d0
    fmov x16, d1
    br x16
    .cfi_endproc
    .size kl_call_with_result, . - kl_call_with_result

    .section .note.GNU-stack, "", %progbits

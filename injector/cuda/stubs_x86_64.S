/* The entry points, for x86-64. */
#include <cet.h>

.macro stub
    _CET_ENDBR
    mov $route, %r11d
    jmp kl_enter_hook
.endm

#include "injector/cuda/stubs.inc"

    .section .text.hot, "ax", @progbits
    .type kl_enter_hook, @function
    .balign 16
kl_enter_hook:
    .cfi_startproc
    sub $(8 * KL_MAX_ARGUMENTS + 8), %rsp
    .cfi_adjust_cfa_offset 8 * KL_MAX_ARGUMENTS + 8
    mov %rdi, 0(%rsp)
    mov %rsi, 8(%rsp)
    mov %rdx, 16(%rsp)
    mov %rcx, 24(%rsp)
    mov %r8, 32(%rsp)
    mov %r9, 40(%rsp)
    mov %r11d, %edi
    mov %rsp, %rsi
    lea (8 * KL_MAX_ARGUMENTS + 16)(%rsp), %rdx
    call kl_enter_route
    add $(8 * KL_MAX_ARGUMENTS + 8), %rsp
    .cfi_adjust_cfa_offset -(8 * KL_MAX_ARGUMENTS + 8)
    ret
    .cfi_endproc
    .size kl_enter_hook, . - kl_enter_hook

/* The chosen dlsym is reached by a jump, with the caller's own return address. See routes.c. */
    .text
    .globl dlsym
    .type dlsym, @function
    .balign 16
dlsym:
    .cfi_startproc
    _CET_ENDBR
    push %rdi
    .cfi_adjust_cfa_offset 8
    push %rsi
    .cfi_adjust_cfa_offset 8
    push %rsi
    .cfi_adjust_cfa_offset 8
    call kl_choose_dlsym
    pop %rsi
    .cfi_adjust_cfa_offset -8
    pop %rsi
    .cfi_adjust_cfa_offset -8
    pop %rdi
    .cfi_adjust_cfa_offset -8
    jmp *%rax
    .cfi_endproc
    .size dlsym, . - dlsym

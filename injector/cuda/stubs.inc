/* The stubs of all routes. The including file defines the macro `stub`, which goes to kl_enter_hook
 * with the number `route`.
 *
 * Every hooked driver function takes only integer words. So one body serves them all, and
 * kl_enter_route gets the arguments as an array. */
#include "injector/cuda/stubs.h"

    .text
    .set route, 0

.macro exported name
    .globl \name
    .type \name, %function
    .balign KL_STUB_BYTES
\name:
    stub
    .set route, route + 1
    .size \name, . - \name
.endm

    .cfi_startproc
#define KL_ROW(symbol, ...) exported symbol;
#include "injector/cuda/hooks.def"

/* Handed out by dlsym and cuGetProcAddress. */
    .globl kl_lookup_stubs
    .hidden kl_lookup_stubs
    .balign KL_STUB_BYTES
kl_lookup_stubs:
.rept KL_LOOKUP_ROUTES
    .balign KL_STUB_BYTES
    stub
    .set route, route + 1
.endr
    .cfi_endproc

    .section .note.GNU-stack, "", %progbits

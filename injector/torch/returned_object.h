/* Wrapping a C++ function that builds its result at an address given by its caller.
 *
 * On x86-64 that address is a hidden first argument. On aarch64 it is in x8, which C cannot name.
 * So an entry moves it to d0, where it is the wrapper's one floating-point argument, and
 * kl_call_with_result moves it back. Either way the wrapper has a parameter named `result`, and any
 * function whose arguments are integer words may be wrapped like this, whatever it returns. */
#ifndef KL_TORCH_RETURNED_OBJECT_H
#define KL_TORCH_RETURNED_OBJECT_H

#ifdef __aarch64__

/* Begins the definition of `name`, which is entered at `symbol`. */
#define KL_RETURNS_OBJECT(symbol, visibility, placement, name, ...)               \
    __asm__(".pushsection .text\n.balign 16\n.globl " symbol "\n.type " symbol    \
            ", %function\n" symbol ":\n.cfi_startproc\nhint #34\nfmov d0, x8\n"   \
            "b kl_body_of_" #name "\n.cfi_endproc\n.size " symbol ", . - " symbol \
            "\n.popsection");                                                     \
    visibility void name(void) __asm__(symbol);                                   \
    __attribute__((used)) void *kl_body_of_##name(__VA_ARGS__, double result);    \
    placement void *kl_body_of_##name(__VA_ARGS__, double result)

void *kl_call_with_result(const void *first, ...);

#define KL_CALL_FOR_OBJECT(name, function, ...) \
    kl_call_with_result(__VA_ARGS__, result, (union kl_result){.address = (function)}.bits)

#define KL_RESULT_ADDRESS ((union kl_result){.bits = result}.address)

union kl_result {
    void *address;
    double bits;
};

#else

#define KL_RETURNS_OBJECT(symbol, visibility, placement, name, ...)   \
    visibility void *name(void *result, __VA_ARGS__) __asm__(symbol); \
    placement void *name(void *result, __VA_ARGS__)

#define KL_CALL_FOR_OBJECT(name, function, ...) \
    ((__typeof__(&(name)))(function))(result, __VA_ARGS__)

#define KL_RESULT_ADDRESS result

#endif

#endif

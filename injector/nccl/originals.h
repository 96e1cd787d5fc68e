/* Finds the NCCL function that a caller would have reached without us. A process can hold two
 * copies of NCCL, and a communicator of one must never reach the other. Any thread. */
#ifndef KL_NCCL_ORIGINALS_H
#define KL_NCCL_ORIGINALS_H

#include <stdatomic.h>
#include <stdint.h>

#include "injector/export.h"

#define KL_NCCL_LIBRARY "libnccl.so.2"

enum {
    KL_NCCL_CALLERS = 32,
    KL_NCCL_INVALID_USAGE = 5,
    KL_NCCL_IN_PROGRESS = 7,
};

struct kl_nccl_original {
    const char *symbol;
    _Atomic unsigned count;
    struct {
        _Atomic(const void *) caller; /* stored with release after the function */
        void *function;
    } known[KL_NCCL_CALLERS];
};

/* NULL if no library defines it. Keeps errno. */
void *kl_nccl_original(struct kl_nccl_original *original, const void *caller);

/* Begins the definition of an exported function. */
#define KL_NCCL_HOOK(name, ...)      \
    KL_EXPORT int name(__VA_ARGS__); \
    int name(__VA_ARGS__)

/* The first statement of its body: declares `real`. */
#define KL_NCCL_REAL(name)                                                             \
    static struct kl_nccl_original original = {.symbol = #name};                       \
    __typeof__(name) *real = kl_nccl_original(&original, __builtin_return_address(0)); \
    if (!real)                                                                         \
    return KL_NCCL_INVALID_USAGE

#endif

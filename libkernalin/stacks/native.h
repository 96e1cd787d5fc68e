/* Native stacks, as return addresses within modules. A slow path: any thread, with no lock held. */
#ifndef KL_STACKS_NATIVE_H
#define KL_STACKS_NATIVE_H

#include <stdbool.h>
#include <stdint.h>

/* Loads the unwinder. */
void kl_native_prepare(void);

bool kl_native_open(void);

/* The calling thread's stack, less our own frames. */
uint32_t kl_native_stack(void);

#endif

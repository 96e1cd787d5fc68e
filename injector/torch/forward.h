/* Ties a backward node to the line of the forward pass that made it. Any thread. */
#ifndef KL_TORCH_FORWARD_H
#define KL_TORCH_FORWARD_H

#include <stdint.h>

/* 0 if it is not known. */
uint32_t kl_forward_stack_of(const void *node);

#endif

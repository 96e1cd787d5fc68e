/* Runs a helper program, with no shell in between. */
#ifndef KL_BASE_COMMAND_H
#define KL_BASE_COMMAND_H

#include "decoder/base/memory.h"

/* What it printed on stdout, or NULL if it could not run or failed. `variables` is a NULL-ended
 * list of NAME=VALUE to set, or NULL. */
char *kl_output_of(struct kl_arena *arena, const char *const *arguments,
                   const char *const *variables);

#endif

/* Detects other tools that were injected into the process, and that take precedence over ours. */
#ifndef KL_SAMPLING_OTHER_TOOLS_H
#define KL_SAMPLING_OTHER_TOOLS_H

#include <stdbool.h>

/* The name of a tool that runs kernels its own way, and many times slower; or NULL. */
const char *kl_intrusive_tool(void);

/* Any tool, intrusive or not. CUPTI is then that tool's, and our events would show in its
 * results. */
bool kl_has_injected_tool(void);

#endif

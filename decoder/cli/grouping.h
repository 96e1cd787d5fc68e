/* Tells the runs in a folder apart. */
#ifndef KL_CLI_GROUPING_H
#define KL_CLI_GROUPING_H

#include "decoder/cli/traces.h"

/* Sets each file's run, numbered from 0 by start, and returns how many there are. The files must be
 * oldest first. */
size_t kl_group_runs(struct kl_trace_file *files, size_t count);

#endif

/* A trace that is given twice, under any name, counts once. */
#ifndef KL_CLI_COPIES_H
#define KL_CLI_COPIES_H

#include "decoder/cli/traces.h"

/* Among the files from `first` on. Of a running job's copies, the latest stays. */
void kl_drop_copies(struct kl_traces *traces, size_t first);

#endif

/* A pprof profile of GPU time and of memory at the peak, over any number of processes. */
#ifndef KL_RENDER_EXPORT_PPROF_H
#define KL_RENDER_EXPORT_PPROF_H

#include <stdio.h>

#include "decoder/model/loaded_trace.h"

struct kl_pprof *kl_pprof_new(void);

/* False if the trace shows neither. */
bool kl_pprof_add(struct kl_pprof *profile, struct kl_loaded_trace *loaded);

/* Writes it gzipped, unless `out` is NULL, and frees it. */
void kl_pprof_finish(struct kl_pprof *profile, FILE *out);

#endif

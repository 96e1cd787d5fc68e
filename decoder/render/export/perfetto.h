/* A Perfetto trace of any number of processes, on the wall clock. It is written as they are read.
 */
#ifndef KL_RENDER_EXPORT_PERFETTO_H
#define KL_RENDER_EXPORT_PERFETTO_H

#include <stdio.h>

#include "decoder/model/loaded_trace.h"

/* Zeroed but for the first two, it is ready for use. */
struct kl_perfetto {
    FILE *out;
    struct kl_symbol_cache *symbols;
    KL_LIST(uint32_t) pids; /* taken so far */
    uint64_t events;
};

/* NULL, or what is wrong with the file. */
const char *kl_perfetto_add(struct kl_perfetto *perfetto, const char *path, struct kl_window window,
                            struct kl_arena *arena);

#endif

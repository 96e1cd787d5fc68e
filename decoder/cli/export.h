/* What `kernalin export` was asked for, for the format that has a file of its own. */
#ifndef KL_CLI_EXPORT_H
#define KL_CLI_EXPORT_H

#include "decoder/cli/traces.h"

struct kl_export {
    struct kl_traces traces;
    struct kl_symbol_cache *symbols;
    const char *output; /* may be NULL */
    uint64_t most_events;
    bool with_events;
};

/* False, after complaining, if nothing was written or a write failed. */
bool kl_export_tables(struct kl_export *request);

#endif

/* Source lines for native frames, from binutils' addr2line. It is run once for each module. */
#ifndef KL_MODEL_STACKS_ADDR2LINE_H
#define KL_MODEL_STACKS_ADDR2LINE_H

#include <time.h>

#include "decoder/read/names.h"

struct kl_place {
    const char *file; /* NULL if unknown; the module, where there is no line */
    const char *function;
    uint32_t line; /* 0 if unknown */
};

/* addr2line's answers, for traces that ran the same modules to share. Any thread may use it. */
struct kl_symbol_cache *kl_symbol_cache_new(void);
void kl_symbol_cache_free(struct kl_symbol_cache *cache); /* takes NULL */

/* For one trace. */
struct kl_symbolizer {
    struct kl_symbol_cache *cache;
    const struct kl_names *names;
    time_t recorded;
    unsigned runs;
};

/* The places that one return address stands for, innermost first: more than one where calls were
 * inlined. The module is missing if it is gone, or is not the one that ran. Functions are still
 * mangled. */
size_t kl_symbolize(struct kl_symbolizer *symbolizer, struct kl_arena *arena,
                    const struct kl_frame *frame, struct kl_place *places, size_t capacity,
                    bool *is_missing);

#endif

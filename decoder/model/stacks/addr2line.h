/* Source lines for native frames, from binutils' addr2line. */
#ifndef KL_MODEL_STACKS_ADDR2LINE_H
#define KL_MODEL_STACKS_ADDR2LINE_H

#include <time.h>

#include "decoder/read/names.h"

struct kl_place {
    const char *file; /* NULL if unknown; the module, where there is no line */
    const char *function;
    uint32_t line; /* 0 if unknown */
};

/* The places that one return address stands for, innermost first: more than one where calls were
 * inlined. None if the module is gone, or is not the one that ran. Functions are still mangled. */
size_t kl_symbolize(struct kl_arena *arena, const struct kl_names *names,
                    const struct kl_frame *frame, time_t recorded, struct kl_place *places,
                    size_t capacity);

#endif

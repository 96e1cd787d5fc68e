/* One file, opened and modelled, with the means to turn its stacks into source lines. */
#ifndef KL_MODEL_LOADED_TRACE_H
#define KL_MODEL_LOADED_TRACE_H

#include "decoder/model/model.h"
#include "decoder/read/window.h"

struct kl_loaded_trace {
    struct kl_trace *trace;
    struct kl_sites sites;
    struct kl_model *model;
};

/* Returns NULL, or else what is wrong, to follow the path in a sentence; the file is then closed.
 * The first two fields are set before any callback of the options is called. */
const char *kl_load_trace(struct kl_loaded_trace *loaded, const char *path, struct kl_window window,
                          struct kl_model_options options, struct kl_arena *arena);
void kl_unload_trace(struct kl_loaded_trace *loaded);

#endif

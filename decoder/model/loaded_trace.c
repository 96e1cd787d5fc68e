#include "decoder/model/loaded_trace.h"

const char *kl_load_trace(struct kl_loaded_trace *loaded, const char *path, struct kl_window window,
                          struct kl_model_options options, struct kl_arena *arena)
{
    const char *error = NULL;
    *loaded = (struct kl_loaded_trace){.trace = kl_trace_open(path, arena, &error)};
    if (!loaded->trace)
        return error;
    kl_trace_limit(loaded->trace, window);
    loaded->sites = kl_sites_new(loaded->trace, options.symbols, arena);
    options.sites = &loaded->sites;
    loaded->model = kl_model_build(loaded->trace, options);
    error = kl_why_window_is_empty(loaded->trace, arena);
    if (error)
        kl_unload_trace(loaded);
    return error;
}

void kl_unload_trace(struct kl_loaded_trace *loaded)
{
    kl_model_free(loaded->model);
    kl_sites_free(&loaded->sites);
    kl_trace_close(loaded->trace);
}

#include "decoder/model/loaded_trace.h"

const char *kl_study_open(struct kl_study *study, const char *path, struct kl_window window,
                          struct kl_model_options options, struct kl_arena *arena)
{
    const char *error = NULL;
    *study = (struct kl_study){.trace = kl_trace_open(path, arena, &error)};
    if (!study->trace)
        return error;
    kl_trace_limit(study->trace, window);
    study->sites = kl_sites_new(study->trace, arena);
    options.sites = &study->sites;
    study->model = kl_model_build(study->trace, options);
    error = kl_against_window(study->trace, arena);
    if (error)
        kl_study_close(study);
    return error;
}

void kl_study_close(struct kl_study *study)
{
    kl_model_free(study->model);
    kl_sites_free(&study->sites);
    kl_trace_close(study->trace);
}

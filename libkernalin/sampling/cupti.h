/* Finds CUPTI's functions. There is no cuptiFinalize here: it has broken jobs that use graphs. */
#ifndef KL_SAMPLING_CUPTI_H
#define KL_SAMPLING_CUPTI_H

#include <stdbool.h>

#include "libkernalin/sampling/cupti_abi.h"

struct kl_cupti {
    void *library;
    int (*version)(uint32_t *version);
    int (*timestamp)(uint64_t *ns);
    int (*subscribe)(void **subscriber, kl_cupti_callback *callback, void *user);
    int (*unsubscribe)(void *subscriber);
    int (*callback_name)(int domain, uint32_t id, const char **name);
    int (*enable_callback)(uint32_t enable, void *subscriber, int domain, uint32_t id);
    int (*register_buffers)(kl_cupti_request *request, kl_cupti_complete *complete);
    int (*enable)(int kind);
    int (*disable)(int kind);
    int (*flush)(uint32_t flags);
    int (*next_record)(uint8_t *buffer, size_t valid_bytes, void **record);
    int (*dropped)(void *context, uint32_t stream, size_t *count);
};

/* The copy that the process has mapped; else one beside its CUDA runtime, or on the loader's path.
 * False if it is older than CUDA 12. Uses the loader, so no lock may be held. */
bool kl_cupti_load(struct kl_cupti *cupti);

#endif

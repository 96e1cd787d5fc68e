/* CUPTI's profiling calls, and the configurations that they take. One thread at a time.
 *
 * Functions that return an int give CUPTI's result. CUPTI allocates freely on the host's heap, so
 * these do too. */
#ifndef KL_SAMPLING_COUNTERS_PROFILER_H
#define KL_SAMPLING_COUNTERS_PROFILER_H

#include <stdbool.h>

#include "libkernalin/sampling/counters/profiler_abi.h"

#define KL_PROFILER_MEMBER(name, symbol, type) int (*name)(struct kl_cupti_##type *);
struct kl_profiler {
    KL_PROFILER_CALLS(KL_PROFILER_MEMBER)
    int (*timestamp)(uint64_t *ns);
};

extern struct kl_profiler kl_profiler;

/* Results of our own. */
enum {
    KL_PROFILER_TOO_OLD = -1,
    KL_PROFILER_NO_VALUES = -2,
    KL_PROFILER_NO_MEMORY = -3,
};

/* From an open libcupti. Uses the loader. */
bool kl_profiler_load(void *library);

/* What went wrong, and what to change. Good until the next call. */
const char *kl_profiler_error_text(int result);

struct kl_chip {
    int purpose;
    const char *name;
    const uint8_t *availability; /* may be NULL */
};

struct kl_image {
    uint8_t *data;
    size_t bytes;
};

bool kl_image_resize(struct kl_image *image, size_t bytes);

/* NULL on failure. The host object evaluates any of the chip's metrics. */
void *kl_profiler_open_host(const struct kl_chip *chip);

/* False, and `config` is as it was, unless the chip can count all of these in one pass. */
bool kl_profiler_configure(const struct kl_chip *chip, const char *const *names, size_t count,
                           struct kl_image *config);

int kl_profiler_evaluate(void *host, const struct kl_image *results, size_t index,
                         const char *const *names, size_t count, double *values);

static inline int kl_profiler_call(int (*call)(struct kl_cupti_object *), void *object)
{
    return call(&(struct kl_cupti_object){KL_CUPTI_HEAD(kl_cupti_object, object), object});
}

static inline int kl_profiler_clear(int (*call)(struct kl_cupti_image *), void *object,
                                    const struct kl_image *results)
{
    return call(&(struct kl_cupti_image){KL_CUPTI_HEAD(kl_cupti_image, image), object,
                                         results->bytes, results->data});
}

#endif

#include "libkernalin/sampling/counters/profiler.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libkernalin/symbols.h"

struct kl_profiler kl_profiler;

/* CUPTI opens these by their bare names, and they must be of its own release. */
static void open_companions(const void *function)
{
    static const char *const names[] = {"libnvperf_host.so", "libnvperf_target.so"};
    struct dl_phdr_info module;
    const char *slash = kl_module_of(function, &module) ? strrchr(module.dlpi_name, '/') : NULL;
    for (size_t index = 0; slash && index < sizeof names / sizeof *names; index++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s/%s", (int)(slash - module.dlpi_name), module.dlpi_name,
                 names[index]);
        if (!dlopen(path, RTLD_LAZY | RTLD_LOCAL))
            dlerror();
    }
}

#define FIND(name, symbol, type) \
    is_whole &= (kl_profiler.name = kl_symbol_in(library, #symbol)) != NULL;

bool kl_profiler_load(void *library)
{
    bool is_whole = true;
    KL_PROFILER_CALLS(FIND)
    FIND(timestamp, cuptiGetTimestamp, )
    if (is_whole)
        open_companions(kl_profiler.initialize);
    return is_whole;
}

const char *kl_profiler_error_text(int result)
{
    static char text[160];
    switch (result) {
    case KL_PROFILER_TOO_OLD:
        return "counters need CUPTI and a driver of CUDA 12.6.2 or later";
    case KL_PROFILER_NO_VALUES:
        return "CUPTI gave no values, as happens with CUDA 12's CUPTI on a CUDA 13 driver; use a "
               "CUPTI or a PyTorch built for the driver's CUDA, or check that `ncu` works";
    case KL_PROFILER_NO_MEMORY:
        return "the process is out of CPU memory";
    case KL_CUPTI_NOT_PERMITTED:
        return "the driver restricts counters to administrators; run as root or with "
               "CAP_SYS_ADMIN, or load the nvidia module with "
               "NVreg_RestrictProfilingToAdminUsers=0";
    case KL_CUPTI_VIRTUAL_NOT_PERMITTED:
        return "this virtual GPU may not read counters; have profiling enabled on its host machine";
    case KL_CUPTI_HARDWARE_BUSY:
        return "DCGM or another profiler is using the counters; run `dcgmi profile --pause`, or "
               "stop that profiler";
    default:
        snprintf(text, sizeof text,
                 "CUPTI failed with error %d; counters need a whole GPU, with no MPS, DCGM or "
                 "other profiler",
                 result);
        return text;
    }
}

bool kl_image_resize(struct kl_image *image, size_t bytes)
{
    free(image->data);
    image->data = bytes ? calloc(bytes, 1) : NULL;
    image->bytes = image->data ? bytes : 0;
    return image->data != NULL;
}

void *kl_profiler_open_host(const struct kl_chip *chip)
{
    struct kl_cupti_host host = {KL_CUPTI_HEAD(kl_cupti_host, object), chip->purpose, chip->name,
                                 chip->availability, NULL};
    return kl_profiler.open_host(&host) == 0 ? host.object : NULL;
}

/* Adds all the metrics in one call, since each call opens a pass of its own. */
static bool build(void *host, const char *const *names, size_t count, struct kl_image *config)
{
    struct kl_cupti_metrics metrics = {KL_CUPTI_HEAD(kl_cupti_metrics, count), host, names, count};
    struct kl_cupti_image size = {KL_CUPTI_HEAD(kl_cupti_image, bytes), .object = host};
    if (kl_profiler.add_metrics(&metrics) != 0 || kl_profiler.config_size(&size) != 0 ||
        !kl_image_resize(config, size.bytes))
        return false;
    struct kl_cupti_image image = {KL_CUPTI_HEAD(kl_cupti_image, image), host, config->bytes,
                                   config->data};
    struct kl_cupti_passes passes = {KL_CUPTI_HEAD(kl_cupti_passes, passes), config->bytes,
                                     config->data, 0};
    return kl_profiler.config(&image) == 0 && kl_profiler.passes(&passes) == 0 &&
           passes.passes == 1;
}

bool kl_profiler_configure(const struct kl_chip *chip, const char *const *names, size_t count,
                           struct kl_image *config)
{
    struct kl_image built = {0};
    void *host = kl_profiler_open_host(chip);
    bool fits = host && build(host, names, count, &built);
    if (host)
        kl_profiler_call(kl_profiler.close_host, host);
    free(fits ? config->data : built.data);
    if (fits)
        *config = built;
    return fits;
}

// NOLINTBEGIN(readability-non-const-parameter): CUPTI writes the values
int kl_profiler_evaluate(void *host, const struct kl_image *results, size_t index,
                         const char *const *names, size_t count, double *values)
// NOLINTEND(readability-non-const-parameter)
{
    return kl_profiler.evaluate(&(struct kl_cupti_values){KL_CUPTI_HEAD(kl_cupti_values, values),
                                                          host, results->data, results->bytes,
                                                          index, names, count, values});
}

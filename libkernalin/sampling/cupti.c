#include "libkernalin/sampling/cupti.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "libkernalin/loader.h"
#include "libkernalin/sampling/driver_calls.h"
#include "libkernalin/symbols.h"

struct module {
    const char *name;
    char path[PATH_MAX];
};

static int copy_path(struct dl_phdr_info *module, size_t size, void *data)
{
    (void)size;
    struct module *wanted = data;
    const char *slash = strrchr(module->dlpi_name, '/');
    if (!slash || strncmp(slash + 1, wanted->name, strlen(wanted->name)) != 0)
        return 0;
    snprintf(wanted->path, sizeof wanted->path, "%s", module->dlpi_name);
    return 1;
}

static void *open_library(const char *path)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        dlerror();
    return library;
}

/* Tries the folders where NVIDIA's wheels and toolkits keep CUPTI, relative to the runtime. */
static void *open_beside(const char *runtime, int major)
{
    static const char *const places[] = {".", "../../cuda_cupti/lib", "../extras/CUPTI/lib64",
                                         "../../../extras/CUPTI/lib64"};
    void *library = NULL;
    for (size_t index = 0; !library && index < sizeof places / sizeof *places; index++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s/%s/libcupti.so.%d",
                 (int)(strrchr(runtime, '/') - runtime), runtime, places[index], major);
        library = open_library(path);
    }
    return library;
}

/* A CUPTI that is newer than the driver does not start. */
static void *open_any(void)
{
    struct module found = {.name = "libcupti"};
    if (kl_each_module(copy_path, &found))
        return open_library(found.path);
    int version = 0;
    found.name = "libcudart";
    bool has_runtime = kl_each_module(copy_path, &found);
    void *library = NULL;
    if (!kl_driver()->version || kl_driver()->version(&version) != 0)
        return NULL;
    for (int major = version / 1000; !library && major >= 12; major--) {
        char name[32];
        snprintf(name, sizeof name, "libcupti.so.%d", major);
        library = has_runtime ? open_beside(found.path, major) : NULL;
        library = library ? library : open_library(name);
        library = library ? library : open_beside("/usr/local/cuda/lib64/libcudart.so", major);
    }
    return library;
}

static void *find(void *library, const char *name, bool *is_whole)
{
    void *function = kl_symbol_in(library, name);
    *is_whole &= function != NULL;
    return function;
}

/* CUDA 11's CUPTI can crash a job that made a graph before CUPTI attached. Where the version number
 * is ambiguous, the symbols decide: their version is the library's name. */
static bool is_of_cuda_12_or_later(void *library)
{
    int (*get_version)(uint32_t *) = kl_symbol_in(library, "cuptiGetVersion");
    uint32_t version = 0;
    if (!get_version || get_version(&version) != 0)
        return false;
    if (version > KL_CUPTI_LAST_VERSION_OF_11 ||
        dlvsym(library, "cuptiGetVersion", "libcupti.so.12"))
        return true;
    dlerror();
    return false;
}

bool kl_cupti_load(struct kl_cupti *cupti)
{
    void *library = open_any();
    bool is_whole = true;
    if (!library || !is_of_cuda_12_or_later(library))
        return false;
    cupti->library = library;
    cupti->version = find(library, "cuptiGetVersion", &is_whole);
    cupti->timestamp = find(library, "cuptiGetTimestamp", &is_whole);
    cupti->subscribe = find(library, "cuptiSubscribe", &is_whole);
    cupti->unsubscribe = find(library, "cuptiUnsubscribe", &is_whole);
    cupti->callback_name = find(library, "cuptiGetCallbackName", &is_whole);
    cupti->enable_callback = find(library, "cuptiEnableCallback", &is_whole);
    cupti->register_buffers = find(library, "cuptiActivityRegisterCallbacks", &is_whole);
    cupti->enable = find(library, "cuptiActivityEnable", &is_whole);
    cupti->disable = find(library, "cuptiActivityDisable", &is_whole);
    cupti->flush = find(library, "cuptiActivityFlushAll", &is_whole);
    cupti->next_record = find(library, "cuptiActivityGetNextRecord", &is_whole);
    cupti->dropped = find(library, "cuptiActivityGetNumDroppedRecords", &is_whole);
    return is_whole;
}

/* The stand-in driver's cuGetProcAddress, and a do-nothing body for each hooked function that has
 * no other. Version 99000 has a cuMemAlloc that nobody knows yet. */
#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

#include "injector/cuda/abi.h"
#include "libkernalin/symbols.h"

enum {
    FUTURE_VERSION = 99000
};

#ifdef STANDIN_OLD_DRIVER
#define cuStreamIsCapturing standin_absent
#endif

const uint64_t *standin_last_arguments(void);
long standin_setting(const char *variable, long fallback);

static int remember(const uint64_t *words, size_t count)
{
    memcpy((uint64_t *)standin_last_arguments(), words, sizeof *words * count);
    return 0;
}

#define KL_ROW(symbol, per_thread, api, since, arity, ...)                                        \
    static int generic_##symbol(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e,       \
                                uint64_t f, uint64_t g, uint64_t h, uint64_t i, uint64_t j)       \
    {                                                                                             \
        return remember((uint64_t[]){a, b, c, d, e, f, g, h, i, j}, (arity) < 10 ? (arity) : 10); \
    }                                                                                             \
    __asm__(".weak " #symbol "\n.set " #symbol ", generic_" #symbol);                             \
    __attribute__((used)) static void *const keep_##symbol = generic_##symbol;
#include "injector/cuda/hooks.def"
#undef KL_ROW

struct row {
    const char *symbol;
    const char *api;
    int since;
    bool per_thread;
};

#define KL_ROW(symbol, per_thread, api, since, ...) {#symbol, #api, since, per_thread},
static const struct row rows[] = {
#include "injector/cuda/hooks.def"
};

/* Not through the recorder's dlsym: the real driver hands out its own addresses. */
static void *own_symbol(const char *symbol)
{
    void *(*lookup)(void *, const char *) =
        dlvsym(dlopen("libdl.so.2", RTLD_LAZY), "dlsym", KL_FIRST_GLIBC);
    return lookup(dlopen(KL_DRIVER_LIBRARY, RTLD_LAZY | RTLD_NOLOAD), symbol);
}

static int future_alloc(void)
{
    return 77;
}

static int succeed(void)
{
    return 0;
}

/* Older PyTorch finds these with dlsym. */
int cuMemAddressFree(void) __attribute__((alias("succeed")));
int cuMemSetAccess(void) __attribute__((alias("succeed")));
int cuMemGetAllocationGranularity(void) __attribute__((alias("succeed")));
int cuGetErrorString(void) __attribute__((alias("succeed")));
int cuMulticastAddDevice(void) __attribute__((alias("succeed")));
int cuMulticastBindMem(void) __attribute__((alias("succeed")));
int cuMulticastCreate(void) __attribute__((alias("succeed")));
int cuStreamWriteValue32(void) __attribute__((alias("succeed")));

/* Exported from driver.c, since here the names belong to the generic bodies. */
int standin_resolve(const char *api, void **function, int version, uint64_t flags)
{
    const char *symbol = api;
    for (size_t index = 0; index < sizeof rows / sizeof *rows; index++) {
        if (strcmp(rows[index].api, api) == 0 && rows[index].since <= version &&
            (!rows[index].per_thread || flags & KL_CU_PROC_PER_THREAD))
            symbol = rows[index].symbol;
    }
    *function = own_symbol(symbol);
    if (version >= FUTURE_VERSION && strcmp(api, "cuMemAlloc") == 0)
        *function = future_alloc;
    /* PyTorch insists on finding many functions that it then never calls. */
    if (!*function && standin_setting("STANDIN_HAS_EVERYTHING", 0))
        *function = succeed;
    return *function ? 0 : KL_CU_NOT_FOUND;
}

#include "libkernalin/sampling/launch_arguments.h"

#include "libkernalin/sampling/driver_state.h"
#include "libkernalin/symbols.h"

#define LOWEST_ADDRESS (1ULL << 32)
#define HIGHEST_ADDRESS (1ULL << 57)

enum {
    INVALID_VALUE = 1,
    MEMORY_TYPE = 2, /* a pointer's attribute */
    ON_DEVICE = 2,
    EXTRA_BUFFER = 1,
    EXTRA_BYTES = 2,
    MAX_PARAMETER_BYTES = 32 << 10,
};

typedef int name_query(const char **name, uint64_t handle);
typedef int parameter_query(uint64_t handle, size_t index, size_t *offset, size_t *bytes);

/* A launch takes either a CUfunction or a CUkernel, and each has its own queries. */
static struct {
    name_query *name[2];
    parameter_query *parameter[2];
    int (*pointer_attribute)(void *value, int attribute, uint64_t address);
} driver;

struct found {
    uint64_t *address;
    size_t count;
    bool is_whole;
};

void kl_arguments_load(void)
{
    driver.name[0] = kl_symbol_behind(KL_DRIVER_LIBRARY, "cuFuncGetName");
    driver.name[1] = kl_symbol_behind(KL_DRIVER_LIBRARY, "cuKernelGetName");
    driver.parameter[0] = kl_symbol_behind(KL_DRIVER_LIBRARY, "cuFuncGetParamInfo");
    driver.parameter[1] = kl_symbol_behind(KL_DRIVER_LIBRARY, "cuKernelGetParamInfo");
    driver.pointer_attribute = kl_symbol_behind(KL_DRIVER_LIBRARY, "cuPointerGetAttribute");
}

const char *kl_launch_name(const struct kl_launch *launch)
{
    const char *name = NULL;
    for (unsigned form = 0; form < 2; form++) {
        if (driver.name[form] && driver.name[form](&name, launch->function) == 0)
            return name;
    }
    return NULL;
}

static void take_word(struct found *found, uint64_t word)
{
    unsigned type = 0;
    if (word < LOWEST_ADDRESS || word >= HIGHEST_ADDRESS)
        return;
    for (size_t index = 0; index < found->count; index++) {
        if (found->address[index] == word)
            return;
    }
    if (driver.pointer_attribute(&type, MEMORY_TYPE, word) != 0 || type != ON_DEVICE)
        return;
    found->is_whole = found->count < KL_MAX_ADDRESSES - 1;
    if (found->is_whole)
        found->address[found->count++] = word;
}

static void scan(struct found *found, const uint8_t *data, size_t bytes)
{
    found->is_whole &= data && bytes <= MAX_PARAMETER_BYTES;
    for (size_t at = 0; found->is_whole && at + sizeof(uint64_t) <= bytes; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, data + at, sizeof word);
        take_word(found, word);
    }
}

static void scan_extra(struct found *found, void *const *extra)
{
    const uint8_t *buffer = NULL;
    const size_t *bytes = NULL;
    for (; *extra; extra += 2) {
        buffer = (uintptr_t)extra[0] == EXTRA_BUFFER ? extra[1] : buffer;
        bytes = (uintptr_t)extra[0] == EXTRA_BYTES ? extra[1] : bytes;
    }
    scan(found, buffer, bytes ? *bytes : SIZE_MAX);
}

/* The driver rejects the index past the last parameter as an invalid value. */
static void scan_parameters(struct found *found, const struct kl_launch *launch)
{
    for (unsigned form = 0; form < 2 && driver.parameter[form]; form++) {
        size_t index = 0;
        size_t offset = 0;
        size_t bytes = 0;
        int result = 0;
        while ((result = driver.parameter[form](launch->function, index, &offset, &bytes)) == 0)
            scan(found, launch->parameters[index++], bytes);
        if (index && result == INVALID_VALUE)
            return;
    }
    found->is_whole = false;
}

size_t kl_launch_addresses(const struct kl_launch *launch, uint64_t addresses[KL_MAX_ADDRESSES])
{
    struct found found = {addresses, 0, driver.pointer_attribute != NULL};
    if (launch->parameters)
        scan_parameters(&found, launch);
    else if (launch->extra)
        scan_extra(&found, launch->extra);
    if (!found.is_whole || !found.count)
        addresses[found.count++] = KL_UNKNOWN;
    return found.count;
}

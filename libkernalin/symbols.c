#include "libkernalin/symbols.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "libkernalin/loader.h"

/* The linker defines both. */
extern const char image_start[] __asm__("__ehdr_start") __attribute__((visibility("hidden")));
extern const char code_end[] __asm__("_etext") __attribute__((visibility("hidden")));

kl_dlsym_function kl_libc_dlsym(void)
{
    static _Atomic(kl_dlsym_function) found;
    kl_dlsym_function function = atomic_load_explicit(&found, memory_order_relaxed);
    if (!function) {
        function = (kl_dlsym_function)dlvsym(RTLD_NEXT, "dlsym", KL_FIRST_GLIBC);
        atomic_store_explicit(&found, function, memory_order_relaxed);
    }
    return function;
}

void *kl_symbol_in(void *handle, const char *name)
{
    void *symbol = kl_libc_dlsym()(handle, name);
    if (!symbol)
        dlerror();
    return symbol;
}

bool kl_is_ours(const void *code)
{
    return (uintptr_t)code >= (uintptr_t)image_start && (uintptr_t)code < (uintptr_t)code_end;
}

void *kl_symbol_in_loaded(const char *library, const char *name)
{
    void *handle = dlopen(library, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
    if (!handle) {
        dlerror();
        return NULL;
    }
    void *symbol = kl_symbol_in(handle, name);
    if (symbol && !kl_is_ours(symbol))
        return symbol;
    dlclose(handle);
    return NULL;
}

struct nth_module {
    unsigned to_skip;
    char path[PATH_MAX];
};

static int copy_nth_path(struct dl_phdr_info *module, size_t size, void *data)
{
    (void)size;
    struct nth_module *wanted = data;
    if (wanted->to_skip--)
        return 0;
    snprintf(wanted->path, sizeof wanted->path, "%s", module->dlpi_name);
    return 1;
}

/* One module per pass, because dlopen inside the iteration would invert the loader's lock order. */
static __attribute__((noinline)) void *symbol_anywhere(const char *name)
{
    for (unsigned index = 0;; index++) {
        struct nth_module module = {.to_skip = index};
        if (!kl_each_module(copy_nth_path, &module))
            return NULL;
        void *symbol = strchr(module.path, '/') ? kl_symbol_in_loaded(module.path, name) : NULL;
        if (symbol)
            return symbol;
    }
}

void *kl_symbol_behind(const char *likely, const char *name)
{
    void *symbol = kl_symbol_in(RTLD_NEXT, name);
    if (!symbol && likely)
        symbol = kl_symbol_in_loaded(likely, name);
    return symbol ? symbol : symbol_anywhere(name);
}

struct module_search {
    const void *address;
    struct dl_phdr_info *found;
};

bool kl_module_holds(const struct dl_phdr_info *module, const void *address)
{
    for (unsigned index = 0; index < module->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[index];
        if (segment->p_type == PT_LOAD &&
            (uintptr_t)address - module->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return true;
    }
    return false;
}

static int match_address(struct dl_phdr_info *module, size_t size, void *data)
{
    (void)size;
    struct module_search *search = data;
    if (!kl_module_holds(module, search->address))
        return 0;
    *search->found = *module;
    return 1;
}

bool kl_module_of(const void *address, struct dl_phdr_info *module)
{
    struct module_search search = {address, module};
    return kl_each_module(match_address, &search);
}

static int match_path(struct dl_phdr_info *module, size_t size, void *part)
{
    (void)size;
    return strstr(module->dlpi_name, part) != NULL;
}

bool kl_module_is_loaded(const char *part_of_path)
{
    return kl_each_module(match_path, (void *)part_of_path);
}

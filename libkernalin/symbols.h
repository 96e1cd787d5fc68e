/* Finds functions and modules in the host without going through our own dlsym hook.
 *
 * Any thread, but never under one of our locks: these take the loader's, and a library's
 * constructor may hold that while it calls a hook. */
#ifndef KL_SYMBOLS_H
#define KL_SYMBOLS_H

#include <link.h>
#include <stdbool.h>

/* The version of each of glibc's symbols that is as old as the architecture. */
#ifdef __aarch64__
#define KL_FIRST_GLIBC "GLIBC_2.17"
#else
#define KL_FIRST_GLIBC "GLIBC_2.2.5"
#endif

typedef void *(*kl_dlsym_function)(void *handle, const char *name);

/* glibc's own. */
kl_dlsym_function kl_libc_dlsym(void);

/* Leaves no error for the host's dlerror to find. */
void *kl_symbol_in(void *handle, const char *name);

/* Looks in a loaded library and in what it links. NULL if the only definition is ours. */
void *kl_symbol_in_loaded(const char *library, const char *name);

/* The definition that a caller would reach without us: the next in search order, else the one in
 * the loaded library `likely` (may be NULL), else one in any library, since Python loads its
 * extensions RTLD_LOCAL. The library stays loaded from then on. */
void *kl_symbol_behind(const char *likely, const char *name);

bool kl_is_ours(const void *code);

/* The module that holds an address. Its pointers are good while it stays loaded. */
bool kl_module_of(const void *address, struct dl_phdr_info *module);
bool kl_module_holds(const struct dl_phdr_info *module, const void *address);

bool kl_module_is_loaded(const char *part_of_path);

#endif

/* Keeps a fork from happening while one of our threads walks the loader's list of modules. glibc
 * does not reset that list's lock in a child, whose next dlopen or exception would then hang.
 *
 * Each side waits for the other for a bounded time, so neither can hang the host. */
#ifndef KL_LOADER_H
#define KL_LOADER_H

#include <link.h>

/* dl_iterate_phdr. */
int kl_each_module(int (*visit)(struct dl_phdr_info *module, size_t size, void *data), void *data);

/* Around other code that walks the list, such as an unwinder. */
void kl_loader_enter(void);
void kl_loader_leave(void);

/* For pthread_atfork. */
void kl_loader_hold(void);
void kl_loader_release(void);
void kl_loader_forget(void);

#endif

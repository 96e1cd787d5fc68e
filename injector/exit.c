/* _exit skips every handler, and multiprocessing's forked workers end with it. Without this hook
 * their traces would say that they were killed. */
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "injector/export.h"
#include "libkernalin/session.h"
#include "libkernalin/symbols.h"

static void (*next_exit)(int status);

/* Looked up at load, because _exit may be called from a signal handler, where the loader must not
 * be used. */
static __attribute__((constructor)) void find_next_exit(void)
{
    next_exit = kl_symbol_in(RTLD_NEXT, "_exit");
}

KL_EXPORT void _exit(int status)
{
    kl_session_mark_exit(status);
    if (next_exit)
        next_exit(status);
    for (;;)
        syscall(SYS_exit_group, status);
}

KL_EXPORT void _Exit(int status)
{
    _exit(status);
}

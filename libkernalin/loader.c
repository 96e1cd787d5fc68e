#include "libkernalin/loader.h"

#include <stdatomic.h>
#include <stdbool.h>

#include "libkernalin/host.h"

enum {
    NAP_NS = 50 * 1000,
    NAPS_FOR_A_WALK = 2000,
    NAPS_FOR_A_FORK = 20000, /* a large process has many page tables to copy */
};

static _Atomic int walkers;
static _Atomic int forks;
/* Walkers that a fork gave up waiting for. A walker that a signal handler jumped out of never
 * leaves. */
static _Atomic int stuck_walkers;
static __thread bool is_forking __attribute__((tls_model("initial-exec")));

void kl_loader_enter(void)
{
    walkers++;
    for (int naps = 0; forks && !is_forking && naps < NAPS_FOR_A_FORK; naps++) {
        walkers--;
        kl_nap(NAP_NS);
        walkers++;
    }
}

void kl_loader_leave(void)
{
    walkers--;
}

int kl_each_module(int (*visit)(struct dl_phdr_info *module, size_t size, void *data), void *data)
{
    kl_loader_enter();
    int result = dl_iterate_phdr(visit, data);
    kl_loader_leave();
    return result;
}

void kl_loader_hold(void)
{
    is_forking = true;
    forks++;
    int left = walkers;
    for (int naps = 0; left > stuck_walkers && naps < NAPS_FOR_A_WALK; naps++, left = walkers)
        kl_nap(NAP_NS);
    stuck_walkers = left;
}

void kl_loader_release(void)
{
    forks--;
    is_forking = false;
}

void kl_loader_forget(void)
{
    walkers = forks = stuck_walkers = 0;
    is_forking = false;
}

/* The ways by which a program comes to hold a driver function: dlsym and cuGetProcAddress. */
#include "injector/cuda/routes.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#include "injector/cudnn/plans.h"
#include "injector/cupti/clients.h"
#include "injector/nccl/originals.h"
#include "libkernalin/ring/file.h"
#include "libkernalin/sampling/driver_calls.h"
#include "libkernalin/session.h"
#include "libkernalin/symbols.h"

typedef int (*resolver)(const char *api, void **function, int version, uint64_t flags, int *status);

extern char kl_lookup_stubs[] __attribute__((visibility("hidden")));
kl_dlsym_function kl_choose_dlsym(void *handle, const char *name); /* called by the stubs */

struct kl_route kl_routes[KL_HOOK_COUNT + KL_LOOKUP_ROUTES];
static _Atomic uint32_t lookup_count;
static _Atomic uint32_t unhooked_count;

enum {
    MOST_LOOKUPS = KL_TRIAL_ROUTE - KL_HOOK_COUNT
};

/* Several threads may bind an exported stub at once, all to the same. */
static __attribute__((no_sanitize("thread"))) void lead_to(struct kl_route *route,
                                                           const struct kl_hook *hook, void *real)
{
    route->hook = hook;
    route->has_short_path = hook->wrapper->kind == KL_LAUNCH && hook->op <= KL_LAUNCH_EXTENDED;
    route->per_thread = hook->per_thread;
    route->op = hook->op;
    atomic_store(&route->real, real);
}

void *kl_route_for_trial(void *function)
{
    lead_to(&kl_routes[KL_TRIAL_ROUTE], &kl_hooks[KL_HOOK_cuLaunchKernel], function);
    return kl_lookup_stubs + (size_t)MOST_LOOKUPS * KL_STUB_BYTES;
}

void *kl_route_bind(unsigned index)
{
    int saved_errno = errno;
    void *real = kl_symbol_behind(KL_DRIVER_LIBRARY, kl_hooks[index].symbol);
    lead_to(&kl_routes[index], &kl_hooks[index], real);
    errno = saved_errno;
    return real;
}

void kl_routes_count_unhooked(void)
{
    if (kl_session() != KL_SESSION_RECORDING)
        return;
    for (uint32_t count = atomic_exchange(&unhooked_count, 0); count; count--)
        kl_file_count_loss(KL_LOSS_UNKNOWN_ABI);
}

static void leave_unhooked(void)
{
    atomic_fetch_add(&unhooked_count, 1);
    kl_routes_count_unhooked();
}

/* The same lookup gets the same stub, as it would get the same function. */
static void *stub_for(const struct kl_hook *hook, void *real)
{
    struct kl_route *lookups = kl_routes + KL_HOOK_COUNT;
    if (!real || kl_is_ours(real))
        return real;
    uint32_t index = 0;
    for (; index < MOST_LOOKUPS && index < atomic_load(&lookup_count); index++) {
        if (atomic_load(&lookups[index].real) == real && lookups[index].hook == hook)
            return kl_lookup_stubs + (size_t)index * KL_STUB_BYTES;
    }
    if (index < MOST_LOOKUPS)
        index = atomic_fetch_add(&lookup_count, 1);
    if (index >= MOST_LOOKUPS) {
        leave_unhooked();
        return real;
    }
    lead_to(&lookups[index], hook, real);
    return kl_lookup_stubs + (size_t)index * KL_STUB_BYTES;
}

static const struct kl_hook *hook_of_symbol(const char *name)
{
    if (!name || name[0] != 'c' || name[1] != 'u' || name[2] < 'A' || name[2] > 'Z')
        return NULL;
    for (unsigned index = 0; index < KL_HOOK_COUNT; index++) {
        if (strcmp(kl_hooks[index].symbol, name) == 0)
            return &kl_hooks[index];
    }
    return NULL;
}

/* Another interposer's dlsym if there is one, since skipping it could lift a tenant's limits. */
static kl_dlsym_function next_dlsym(void)
{
    static _Atomic(kl_dlsym_function) found;
    kl_dlsym_function next = atomic_load_explicit(&found, memory_order_relaxed);
    if (!next) {
        next = (kl_dlsym_function)kl_libc_dlsym()(RTLD_NEXT, "dlsym");
        atomic_store_explicit(&found, next, memory_order_relaxed);
    }
    return next;
}

/* A program that probes for a function must not find our export if no library defines the function.
 * An RTLD_NEXT lookup fails instead, and leaves an error for dlerror. */
static void *answer_as_absent(void *handle, const char *name)
{
    (void)handle;
    void *volatile missing = kl_libc_dlsym()(RTLD_NEXT, name); /* volatile: no tail call */
    return missing;
}

static void *answer_driver_lookup(void *handle, const char *name)
{
    const struct kl_hook *hook = hook_of_symbol(name);
    void *symbol = next_dlsym()(handle, name);
    if (kl_is_ours(symbol) && !kl_route_bind((unsigned)(hook - kl_hooks)))
        return answer_as_absent(handle, name);
    return stub_for(hook, symbol);
}

static bool finds_library_hook(void *handle, const char *name)
{
    static const char *const prefixes[] = {"_ZN3c10",    "_ZN5torch",    "_ZN2at", "_ZNK2at",
                                           "_Z11libshm", "cudnnBackend", "cupti",  "nccl"};
    for (size_t index = 0; name && index < sizeof prefixes / sizeof *prefixes; index++) {
        if (strncmp(name, prefixes[index], strlen(prefixes[index])) == 0)
            return kl_is_ours(kl_symbol_in(handle, name));
    }
    return false;
}

/* vLLM and others load NCCL with ctypes. They get our hook only where it would forward to the very
 * function that they asked for. */
static void *answer_nccl_lookup(void *handle, const char *name)
{
    int saved_errno = errno;
    void *hook = kl_symbol_in(RTLD_DEFAULT, name);
    void *forwarded_to = kl_is_ours(hook) ? kl_symbol_behind(KL_NCCL_LIBRARY, name) : NULL;
    errno = saved_errno;
    void *symbol = next_dlsym()(handle, name);
    return symbol && symbol == forwarded_to ? hook : symbol;
}

static bool is_nccl_lookup(void *handle, const char *name)
{
    return handle != RTLD_NEXT && handle != RTLD_DEFAULT && name &&
           strncmp(name, "nccl", strlen("nccl")) == 0;
}

/* JAX and cuDNN's own front library find cuDNN's functions in this way. */
static void *answer_cudnn_lookup(void *handle, const char *name)
{
    int saved_errno = errno;
    void *next = kl_symbol_in(RTLD_NEXT, name);
    errno = saved_errno;
    void *symbol = next_dlsym()(handle, name);
    return kl_cudnn_hook_for(name, next && kl_is_ours(symbol) ? next : symbol);
}

/* glibc finds the scope for RTLD_NEXT and RTLD_DEFAULT from the return address, so the stub jumps
 * to the chosen function. RTLD_NEXT always goes to glibc: it is how other interposers forward, and
 * they either reach our export or were reached through it. */
kl_dlsym_function kl_choose_dlsym(void *handle, const char *name)
{
    int saved_errno = errno;
    kl_dlsym_function chosen = next_dlsym();
    if (handle != RTLD_NEXT && hook_of_symbol(name))
        chosen = answer_driver_lookup;
    else if (handle != RTLD_NEXT && finds_library_hook(handle, name) &&
             !kl_symbol_behind(NULL, name))
        chosen = answer_as_absent;
    else if (handle != RTLD_NEXT && kl_cudnn_is_hooked(name))
        chosen = answer_cudnn_lookup;
    else if (is_nccl_lookup(handle, name))
        chosen = answer_nccl_lookup;
    else if (handle != RTLD_DEFAULT)
        kl_cupti_note_lookup(name);
    errno = saved_errno;
    return chosen;
}

/* The row with the newest signature that `version` allows. A call with no per-thread form has only
 * its plain row. */
static const struct kl_hook *hook_of_api(const char *api, int version, bool per_thread)
{
    const struct kl_hook *best = NULL;
    for (const struct kl_hook *hook = kl_hooks; hook < kl_hooks + KL_HOOK_COUNT; hook++) {
        if (strcmp(hook->api, api) == 0 && hook->since <= version &&
            (per_thread || !hook->per_thread))
            best = hook;
    }
    return best;
}

/* A newer driver may have a signature that we do not know. So the lookup is repeated at the row's
 * own version: only the same pointer proves the same signature. */
static bool has_signature(const struct kl_call *call, const struct kl_hook *hook, void *function)
{
    int version = hook->since;
    if (hook->per_thread && version < KL_CU_FIRST_PER_THREAD_VERSION)
        version = KL_CU_FIRST_PER_THREAD_VERSION;
    if (version >= (int)call->word[2])
        return true;
    void *known = NULL;
    int status = 0;
    return ((resolver)call->real)(hook->api, &known, version, call->word[3], &status) == 0 &&
           known == function;
}

static int resolve(const struct kl_call *call)
{
    int result = kl_forward(call);
    const char *api = kl_pointer(call, 0);
    void **function = kl_pointer(call, 1);
    if (result != 0 || !api || !function || !*function || kl_is_ours(*function))
        return result;
    int saved_errno = errno;
    const struct kl_hook *hook =
        hook_of_api(api, (int)call->word[2], call->word[3] & KL_CU_PROC_PER_THREAD);
    if (hook && has_signature(call, hook, *function))
        *function = stub_for(hook, *function);
    else if (hook)
        leave_unhooked();
    errno = saved_errno;
    return result;
}

const struct kl_wrapper kl_wrap_resolve = {.instead = resolve};

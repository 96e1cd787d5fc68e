/* NVTX ranges that are pushed and popped in the default domain.
 *
 * NVTX is compiled into each library that uses it, and finds its one tool by a variable. We answer
 * for that variable only while it is unset, and change nothing in the environment. So any other
 * tool gets NVTX, even one that the program names later on, and children inherit nothing. */
#include "libkernalin/stacks/ranges.h"
#include "libkernalin/config.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "injector/export.h"
#include "injector/nvtx/abi.h"
#include "libkernalin/format/setting.h"
#include "libkernalin/symbols.h"

enum {
    REGISTERED_BYTES = 64 << 10,
    MAX_TEXT_BYTES = 128,
};

KL_EXPORT int InitializeInjectionNvtx2(const void *(*export_table)(uint32_t id));

static char *(*next_getenv)(const char *name);
static const char *own_path;

static char registered[REGISTERED_BYTES];
static _Atomic size_t registered_bytes;

static __attribute__((constructor)) void find_next_getenv(void)
{
    Dl_info self;
    if (dladdr(registered, &self))
        own_path = self.dli_fname;
    next_getenv = kl_symbol_in(RTLD_NEXT, "getenv");
}

/* Other libraries' constructors run before ours, and a malloc library's must not enter the
 * loader. */
static char *read_environment(const char *name)
{
    if (next_getenv)
        return next_getenv(name);
    size_t length = strlen(name);
    for (char **entry = environ; length && entry && *entry; entry++) {
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
            return *entry + length + 1;
    }
    return NULL;
}

KL_EXPORT char *getenv(const char *name)
{
    char *value = read_environment(name);
    if (value || strcmp(name, "NVTX_INJECTION64_PATH") != 0)
        return value;
    const char *setting = read_environment("KERNALIN_NVTX");
    return kl_setting_is(setting, "off") || kl_config_is_disabled() ? NULL : (char *)own_path;
}

static int push_text(const char *text)
{
    kl_range_begin(text, 0);
    return KL_NVTX_NOT_TRACKED;
}

static int push_wide(const void *text)
{
    (void)text;
    return push_text(NULL);
}

static int push_attributes(const struct kl_nvtx_attributes *attributes)
{
    if (!attributes || attributes->bytes < sizeof *attributes)
        return push_text(NULL);
    bool is_text = attributes->message_type == KL_NVTX_MESSAGE_TEXT ||
                   (attributes->message_type == KL_NVTX_MESSAGE_REGISTERED &&
                    (uintptr_t)attributes->message - (uintptr_t)registered < sizeof registered);
    return push_text(is_text ? attributes->message : NULL);
}

static int pop(void)
{
    kl_range_end(0);
    return KL_NVTX_NOT_TRACKED;
}

/* Libraries such as NCCL keep to domains of their own, which say nothing of the user's program. */
static void *create_domain(const void *name)
{
    static char ignored;
    (void)name;
    return &ignored;
}

static int push_in_domain(const void *domain, const struct kl_nvtx_attributes *attributes)
{
    return domain ? KL_NVTX_NOT_TRACKED : push_attributes(attributes);
}

static int pop_in_domain(const void *domain)
{
    return domain ? KL_NVTX_NOT_TRACKED : pop();
}

static const char *register_text(const void *domain, const char *text)
{
    if (domain || !text)
        return NULL;
    size_t length = strnlen(text, MAX_TEXT_BYTES);
    size_t at = atomic_fetch_add(&registered_bytes, length + 1);
    return at + length < sizeof registered ? memcpy(registered + at, text, length) : NULL;
}

static void attach(const struct kl_nvtx_callbacks *callbacks, int module, unsigned id,
                   void *function)
{
    void ***places = NULL;
    unsigned count = 0;
    if (callbacks->table_of(module, &places, &count) && id < count && places[id])
        *places[id] = function;
}

int InitializeInjectionNvtx2(const void *(*export_table)(uint32_t id))
{
    const struct kl_nvtx_callbacks *callbacks = export_table(KL_NVTX_CALLBACKS);
    if (!callbacks || callbacks->bytes < sizeof *callbacks)
        return 0;
    attach(callbacks, KL_NVTX_CORE, KL_NVTX_PUSH_ATTRIBUTES, push_attributes);
    attach(callbacks, KL_NVTX_CORE, KL_NVTX_PUSH_TEXT, push_text);
    attach(callbacks, KL_NVTX_CORE, KL_NVTX_PUSH_WIDE, push_wide);
    attach(callbacks, KL_NVTX_CORE, KL_NVTX_POP, pop);
    attach(callbacks, KL_NVTX_DOMAINS, KL_NVTX_DOMAIN_PUSH, push_in_domain);
    attach(callbacks, KL_NVTX_DOMAINS, KL_NVTX_DOMAIN_POP, pop_in_domain);
    attach(callbacks, KL_NVTX_DOMAINS, KL_NVTX_REGISTER_TEXT, register_text);
    attach(callbacks, KL_NVTX_DOMAINS, KL_NVTX_CREATE_DOMAIN, create_domain);
    attach(callbacks, KL_NVTX_DOMAINS, KL_NVTX_CREATE_WIDE_DOMAIN, create_domain);
    return 1;
}

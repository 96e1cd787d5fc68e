#include "libkernalin/sampling/counters/cubins.h"

#include <elf.h>
#include <errno.h>
#include <stdatomic.h>
#include <string.h>

#include "libkernalin/host.h"

#define LINE_SECTION ".debug_line"

enum {
    MAX_CUBINS = 4096,
    MOST_BYTES = 64 << 20,
};

static struct {
    _Atomic size_t count;
    _Atomic size_t bytes;
    struct {
        _Atomic bool is_ready;
        struct kl_cubin cubin;
    } slot[MAX_CUBINS];
} kept;

static bool has_line_table(const char *data, size_t bytes)
{
    Elf64_Ehdr header;
    Elf64_Shdr names;
    if (bytes < sizeof header + sizeof names)
        return false;
    memcpy(&header, data, sizeof header);
    uint64_t at = header.e_shoff + header.e_shstrndx * sizeof names;
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || at > bytes - sizeof names)
        return false;
    memcpy(&names, data + at, sizeof names);
    return names.sh_offset <= bytes && names.sh_size <= bytes - names.sh_offset &&
           memmem(data + names.sh_offset, names.sh_size, LINE_SECTION, sizeof LINE_SECTION);
}

void kl_keep_cubin(const struct kl_cupti_module *module)
{
    if (!module || !module->cubin || !has_line_table(module->cubin, module->bytes) ||
        atomic_fetch_add(&kept.bytes, module->bytes) + module->bytes > MOST_BYTES)
        return;
    int saved_errno = errno;
    size_t index = atomic_fetch_add(&kept.count, 1);
    char *copy = index < MAX_CUBINS ? kl_pages(module->bytes) : NULL;
    if (copy) {
        kept.slot[index].cubin =
            (struct kl_cubin){memcpy(copy, module->cubin, module->bytes), module->bytes};
        atomic_store(&kept.slot[index].is_ready, true);
    }
    errno = saved_errno;
}

const struct kl_cubin *kl_next_cubin_with(const char *function, size_t *index)
{
    while (function && *index < atomic_load(&kept.count) && *index < MAX_CUBINS) {
        bool is_ready = atomic_load(&kept.slot[*index].is_ready);
        const struct kl_cubin *cubin = &kept.slot[(*index)++].cubin;
        if (is_ready && memmem(cubin->data, cubin->bytes, function, strlen(function) + 1))
            return cubin;
    }
    return NULL;
}

#include "libkernalin/sampling/unwind/modules.h"

#include <link.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "libkernalin/sampling/unwind/peek.h"

enum {
    MAX_MODULES = 64,
    MAX_LINKS = 4096, /* the loader's list may change under a walk, and lead anywhere */
    MAX_SEGMENTS = 32,
    MAX_NOTE_BYTES = 512,
    HEAD_BYTES = 1024,
    NAME_END_BYTES = 64,
    PAGE_BYTES = 4096,
    PROGRAM_START = 4 << 20,
};

/* A module is recognized by its first bytes, which hold its layout and build id, and by the end of
 * the loader's copy of its name. */
static struct {
    struct kl_module modules[MAX_MODULES];
    struct iovec head_places[MAX_MODULES];
    struct iovec name_end_places[MAX_MODULES];
    Elf64_Ehdr heads[MAX_MODULES][HEAD_BYTES / sizeof(Elf64_Ehdr)];
    char name_ends[MAX_MODULES][NAME_END_BYTES];
    size_t name_end_bytes[MAX_MODULES];
    size_t count;
    uint64_t last_serial;
} known;

/* A module's dynamic section lies within it, though its base may not. So only the nearest on either
 * side of an address can hold it. One that is missing has no dynamic section. */
static bool find_neighbours(uintptr_t address, struct link_map *above, struct link_map *below)
{
    struct link_map link = {.l_next = _r_debug.r_map};
    for (unsigned count = 0; link.l_next && count < MAX_LINKS; count++) {
        if (!kl_peek((uintptr_t)link.l_next, &link, sizeof link))
            return false;
        if ((uintptr_t)link.l_ld < address && link.l_ld > below->l_ld)
            *below = link;
        else if ((uintptr_t)link.l_ld >= address && (!above->l_ld || link.l_ld < above->l_ld))
            *above = link;
    }
    return true;
}

/* False unless the headers are those of the module that the loader means. */
static bool read_segments(struct kl_module *module, const Elf64_Ehdr *header, uintptr_t dynamic)
{
    Elf64_Phdr segments[MAX_SEGMENTS];
    uint8_t notes[MAX_NOTE_BYTES];
    bool has_dynamic = false;
    if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_phnum > MAX_SEGMENTS ||
        !kl_peek(module->start + header->e_phoff, segments, header->e_phnum * sizeof *segments))
        return false;
    for (const Elf64_Phdr *segment = segments; segment < segments + header->e_phnum; segment++) {
        uintptr_t start = module->base + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && start + segment->p_memsz > module->end)
            module->end = start + segment->p_memsz;
        else if (segment->p_type == PT_GNU_EH_FRAME)
            module->eh_frame_hdr = start;
        else if (segment->p_type == PT_DYNAMIC)
            has_dynamic = start == dynamic;
        else if (segment->p_type == PT_NOTE && !*module->build_id &&
                 segment->p_filesz <= sizeof notes && kl_peek(start, notes, segment->p_filesz))
            kl_find_build_id(notes, segment, module->build_id);
    }
    return has_dynamic;
}

static bool read_path(char *path, uintptr_t address)
{
    struct kl_cursor cursor = {.at = address};
    for (size_t length = 0; length < KL_MODULE_PATH_BYTES; length++) {
        path[length] = (char)kl_next_byte(&cursor);
        if (!path[length])
            return !cursor.failed;
    }
    return false;
}

/* What later checks compare comes from the same reading as the path, or the two could differ. */
static bool read_name(size_t index, uintptr_t address)
{
    char *path = known.modules[index].path;
    if (!read_path(path, address))
        return false;
    size_t bytes = strlen(path) + 1;
    size_t kept = bytes < NAME_END_BYTES ? bytes : NAME_END_BYTES;
    known.name_end_bytes[index] = kept;
    known.name_end_places[index] =
        (struct iovec){(void *)(address + bytes - NAME_END_BYTES), NAME_END_BYTES};
    memcpy(known.name_ends[index], path + bytes - kept, kept);
    return true;
}

static const struct kl_module *add_if_holds(uintptr_t address, const struct link_map *link,
                                            uintptr_t start)
{
    struct kl_module *module = &known.modules[known.count];
    Elf64_Ehdr *head = known.heads[known.count];
    *module = (struct kl_module){.base = link->l_addr, .start = start};
    if (!link->l_ld || address < start || !kl_peek(start, head, HEAD_BYTES) ||
        !read_segments(module, head, (uintptr_t)link->l_ld) || address >= module->end ||
        !read_name(known.count, (uintptr_t)link->l_name))
        return NULL;
    if (!*module->path &&
        readlink("/proc/thread-self/exe", module->path, sizeof module->path - 1) < 0)
        return NULL;
    known.head_places[known.count++] = (struct iovec){(void *)start, HEAD_BYTES};
    module->serial = ++known.last_serial;
    return module;
}

/* A program that is not position-independent has a base of 0. A library starts at its base, unless
 * it was linked with a program's layout, as PyTorch's are on aarch64. */
static const struct kl_module *add_module(uintptr_t address)
{
    struct link_map links[2] = {{0}};
    const struct kl_module *module = NULL;
    if (known.count == MAX_MODULES || !find_neighbours(address, &links[0], &links[1]))
        return NULL;
    for (const struct link_map *link = links; !module && link < links + 2; link++) {
        module =
            add_if_holds(address, link,
                         link->l_addr ? link->l_addr : getauxval(AT_PHDR) & -(uintptr_t)PAGE_BYTES);
        if (!module)
            module = add_if_holds(address, link, link->l_addr + PROGRAM_START);
    }
    return module;
}

const struct kl_module *kl_module_at(uintptr_t address)
{
    for (const struct kl_module *at = known.modules; at < known.modules + known.count; at++) {
        if (address >= at->start && address < at->end)
            return at;
    }
    return add_module(address);
}

static bool has_same_name(size_t index, const char *name_end)
{
    size_t bytes = known.name_end_bytes[index];
    return memcmp(name_end + NAME_END_BYTES - bytes, known.name_ends[index], bytes) == 0;
}

bool kl_modules_check(void)
{
    static uint8_t heads[MAX_MODULES][HEAD_BYTES];
    static char name_ends[MAX_MODULES][NAME_END_BYTES];
    size_t count = known.count;
    bool is_same =
        count < MAX_MODULES &&
        kl_safe_copy_pieces(heads, known.head_places, count, HEAD_BYTES) == count &&
        kl_safe_copy_pieces(name_ends, known.name_end_places, count, NAME_END_BYTES) == count &&
        memcmp(heads, known.heads, count * HEAD_BYTES) == 0;
    for (size_t index = 0; is_same && index < count; index++)
        is_same = has_same_name(index, name_ends[index]);
    if (!is_same)
        known.count = 0;
    return is_same;
}

uint64_t kl_modules_last_serial(void)
{
    return known.last_serial;
}

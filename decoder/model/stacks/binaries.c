#include "decoder/model/stacks/binaries.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <unistd.h>

#include "decoder/base/table.h"
#include "decoder/read/input.h"
#include "libkernalin/format/build_id.h"
#include "libkernalin/format/hash.h"

#define LINE_SECTION ".debug_line"

enum {
    MAX_NOTE_BYTES = 4096,
    OPEN_FOLDERS = 16,
};

struct binary {
    uint64_t key; /* of its build id */
    const char *path;
    bool has_lines;
};

static struct {
    struct kl_table binaries;
    struct kl_arena arena;
} given;

static void read_build_id(int fd, const Elf64_Ehdr *header, char *hex)
{
    for (unsigned index = 0; index < header->e_phnum && !*hex; index++) {
        Elf64_Phdr segment;
        uint8_t notes[MAX_NOTE_BYTES];
        kl_read_at(fd, header->e_phoff + index * sizeof segment, &segment, sizeof segment);
        if (segment.p_type != PT_NOTE || segment.p_filesz > sizeof notes)
            continue;
        kl_read_at(fd, segment.p_offset, notes, segment.p_filesz);
        kl_find_build_id(notes, &segment, hex);
    }
}

static bool has_lines(int fd, const Elf64_Ehdr *header)
{
    Elf64_Shdr names;
    Elf64_Shdr section;
    char name[sizeof LINE_SECTION] = "";
    kl_read_at(fd, header->e_shoff + header->e_shstrndx * sizeof names, &names, sizeof names);
    for (unsigned index = 0; index < header->e_shnum; index++) {
        kl_read_at(fd, header->e_shoff + index * sizeof section, &section, sizeof section);
        kl_read_at(fd, names.sh_offset + section.sh_name, name, sizeof name);
        if (memcmp(name, LINE_SECTION, sizeof name) == 0)
            return true;
    }
    return false;
}

/* False unless it is an ELF file. `lines` may be NULL. */
static bool read_binary(const char *path, struct stat *status, char *build_id, bool *lines)
{
    int fd =
        stat(path, status) == 0 && S_ISREG(status->st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    Elf64_Ehdr header;
    kl_read_at(fd, 0, &header, sizeof header);
    bool is_elf = memcmp(header.e_ident, ELFMAG, SELFMAG) == 0;
    if (is_elf)
        read_build_id(fd, &header, build_id);
    if (is_elf && lines)
        *lines = has_lines(fd, &header);
    close(fd);
    return is_elf;
}

static uint64_t key_of(const char *build_id)
{
    return kl_hash_bytes(0, build_id, strlen(build_id));
}

/* A stripped binary and its debug file have the same id. */
static int add_file(const char *path, const struct stat *link, int type, struct FTW *place)
{
    char build_id[KL_BUILD_ID_TEXT_BYTES] = "";
    struct stat status;
    bool lines = false;
    (void)link;
    if (type == FTW_DNR && !place->level)
        return -1;
    if (!read_binary(path, &status, build_id, &lines) || !*build_id)
        return 0;
    struct binary *binary = kl_table_get(&given.binaries, key_of(build_id));
    if (!binary->path || lines > binary->has_lines)
        *binary = (struct binary){binary->key, kl_keep(&given.arena, path), lines};
    return 0;
}

bool kl_add_symbol_folder(const char *folder)
{
    if (!given.binaries.count)
        given.binaries = KL_TABLE_OF(struct binary);
    char *whole = realpath(folder, NULL);
    bool is_listed = whole && nftw(whole, add_file, OPEN_FOLDERS, FTW_PHYS) == 0;
    free(whole);
    return is_listed;
}

/* A module with no build id counts only where it was, and if it has not changed since. */
const char *kl_find_binary(const char *path, const char *build_id, time_t recorded,
                           struct stat *status)
{
    char found[KL_BUILD_ID_TEXT_BYTES] = "";
    const struct binary *binary =
        given.binaries.count ? kl_table_find(&given.binaries, key_of(build_id)) : NULL;
    if ((!binary || !binary->has_lines) && path[0] == '/' &&
        read_binary(path, status, found, NULL) && strcmp(found, build_id) == 0 &&
        (*found || status->st_mtime <= recorded))
        return path;
    return binary && stat(binary->path, status) == 0 ? binary->path : NULL;
}

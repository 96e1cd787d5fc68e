#include "decoder/model/stacks/addr2line.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "decoder/base/command.h"
#include "decoder/base/table.h"
#include "decoder/read/input.h"
#include "libkernalin/format/build_id.h"
#include "libkernalin/format/hash.h"

enum {
    MAX_NOTE_BYTES = 4096,
    MAX_ANSWERS = 1 << 14,
};

struct answer {
    uint64_t key;
    const char *text; /* NULL if addr2line failed */
};

/* A job's ranks all ask about the same places, and each question costs a process. */
static struct {
    pthread_mutex_t lock;
    struct kl_table table;
    struct kl_arena arena;
} answers = {PTHREAD_MUTEX_INITIALIZER, .table.entry_bytes = sizeof(struct answer)};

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

/* By its build id, or for want of one, by its not having changed since. */
static bool is_module_that_ran(const char *path, const char *build_id, time_t recorded,
                               struct stat *status)
{
    if (path[0] != '/' || stat(path, status) != 0 || !S_ISREG(status->st_mode))
        return false;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    Elf64_Ehdr header;
    char found[KL_BUILD_ID_TEXT_BYTES] = "";
    kl_read_at(fd, 0, &header, sizeof header);
    bool is_elf = memcmp(header.e_ident, ELFMAG, SELFMAG) == 0;
    if (is_elf)
        read_build_id(fd, &header, found);
    close(fd);
    return is_elf && strcmp(found, build_id) == 0 && (*found || status->st_mtime <= recorded);
}

/* A place is two lines: the function, then FILE:LINE. Unknown parts are question marks. */
static bool parse_place(char **output, const char *module, struct kl_place *place)
{
    const char *function = strsep(output, "\n");
    char *location = strsep(output, "\n");
    char *colon = location ? strrchr(location, ':') : NULL;
    if (!function || !colon)
        return false;
    *colon = '\0';
    place->function = *function == '?' ? NULL : function;
    place->line = (uint32_t)strtoul(colon + 1, NULL, 10);
    place->file = place->line ? location : module;
    return true;
}

static char *look_up(struct kl_arena *arena, const char *module, const struct stat *status,
                     uint32_t offset)
{
    const char *command[] = {"addr2line", "-f", "-i", "-e", module, kl_format(arena, "%#x", offset),
                             NULL};
    uint64_t key = kl_hash_bytes(offset, module, strlen(module));
    key = kl_hash_bytes(key, &status->st_ctim, sizeof status->st_ctim);
    pthread_mutex_lock(&answers.lock);
    const struct answer *known = kl_table_find(&answers.table, key);
    char *text = known && known->text ? kl_format(arena, "%s", known->text) : NULL;
    pthread_mutex_unlock(&answers.lock);
    if (known)
        return text;
    text = kl_output_of(arena, command, NULL);
    pthread_mutex_lock(&answers.lock);
    if (answers.table.count < MAX_ANSWERS)
        ((struct answer *)kl_table_get(&answers.table, key))->text = kl_keep(&answers.arena, text);
    pthread_mutex_unlock(&answers.lock);
    return text;
}

size_t kl_symbolize(struct kl_arena *arena, const struct kl_names *names,
                    const struct kl_frame *frame, time_t recorded, struct kl_place *places,
                    size_t capacity)
{
    const char *module = kl_keep(arena, kl_string(names, frame->file));
    const char *build_id = kl_string(names, frame->function);
    struct stat status;
    if (!module || !build_id || !is_module_that_ran(module, build_id, recorded, &status))
        return 0;
    /* The byte before a return address is in the call. */
    char *output = look_up(arena, module, &status, frame->line - 1);
    size_t count = 0;
    while (count < capacity && parse_place(&output, module, &places[count]))
        count++;
    return count;
}

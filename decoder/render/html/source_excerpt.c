#include "decoder/render/html/source_excerpt.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "decoder/base/units.h"

enum {
    CONTEXT_LINES = 3,
    MAX_COLUMNS = 160,
    MAX_FILE_BYTES = 8 << 20,
};

/* A trace may name any file, and the page will be passed around. */
static bool is_source(const char *path)
{
    static const char *const endings[] = {".py", ".cu", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp"};
    return kl_is_among(strrchr(path, '.'), endings, KL_COUNT(endings));
}

static FILE *open_source(const struct kl_place *place, struct stat *status,
                         struct kl_quoted_files *quoted)
{
    char path[PATH_MAX];
    bool is_found = place->file && place->line && realpath(place->file, path) && is_source(path);
    int fd = is_found ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (fd < 0)
        return NULL;
    if (fstat(fd, status) != 0 || !S_ISREG(status->st_mode) || status->st_size > MAX_FILE_BYTES) {
        close(fd);
        return NULL;
    }
    if (!kl_is_among(path, quoted->paths.item, quoted->paths.count))
        *KL_PUSH(&quoted->paths) = kl_keep(quoted->arena, path);
    return fdopen(fd, "r");
}

void kl_json_excerpt(yajl_gen json, const char *key, const struct kl_place *place,
                     int64_t origin_ns, struct kl_quoted_files *quoted)
{
    struct stat status;
    FILE *file = open_source(place, &status, quoted);
    if (!file) {
        kl_json_null(json, key);
        return;
    }
    struct kl_arena arena = {0};
    uint64_t first = place->line > CONTEXT_LINES ? place->line - CONTEXT_LINES : 1;
    char *line = NULL;
    size_t capacity = 0;
    kl_json_begin_object(json, key);
    kl_json_count(json, "first", first);
    kl_json_count(json, "line", place->line);
    kl_json_flag(json, "changed", origin_ns && status.st_mtim.tv_sec > origin_ns / KL_SECOND);
    kl_json_begin_array(json, "lines");
    for (uint64_t number = 1;
         number <= (uint64_t)place->line + CONTEXT_LINES && getline(&line, &capacity, file) >= 0;
         number++) {
        line[strcspn(line, "\r\n")] = '\0';
        if (number >= first)
            kl_json_text(json, NULL, kl_clip(&arena, line, MAX_COLUMNS));
    }
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
    kl_arena_free(&arena);
    free(line);
    fclose(file);
}

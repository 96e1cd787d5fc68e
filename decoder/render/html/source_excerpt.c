#include "decoder/render/html/source_excerpt.h"

#include <fcntl.h>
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

static FILE *open_source(const struct kl_place *place, struct stat *status)
{
    char *path = place->file && place->line ? realpath(place->file, NULL) : NULL;
    int fd = path && is_source(path) ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    free(path);
    if (fd >= 0 && fstat(fd, status) == 0 && S_ISREG(status->st_mode) &&
        status->st_size <= MAX_FILE_BYTES)
        return fdopen(fd, "r");
    if (fd >= 0)
        close(fd);
    return NULL;
}

void kl_json_excerpt(yajl_gen json, const char *key, const struct kl_place *place,
                     int64_t origin_ns)
{
    struct stat status;
    FILE *file = open_source(place, &status);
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

/* FOLDER/TABLE/date=DAY/TRACE_ID.parquet. A trace that is exported again replaces its own files. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

#include "decoder/base/units.h"
#include "decoder/cli/cli.h"
#include "decoder/cli/export.h"
#include "decoder/cli/output.h"
#include "decoder/render/export/fleet_tables.h"
#include "decoder/render/safe_text.h"

#define USUAL_FOLDER "kernalin-tables"

enum outcome {
    WRITTEN,
    UNREADABLE,
    UNWRITABLE,
};

/* A file that has no id of its own is known by where it is. */
static const char *id_of(const struct kl_trace_file *file, struct kl_arena *arena)
{
    struct kl_header header;
    char *real = realpath(file->path, NULL);
    const char *path = real ? real : file->path;
    uint64_t id = kl_trace_peek(path, &header) ? header.identity.file_id
                                               : kl_hash_bytes(0, path, strlen(path));
    free(real);
    return kl_format(arena, "%016" PRIx64, id);
}

static void make_folders_of(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, S_IRWXU | S_IRWXG | S_IRWXO);
        *slash = '/';
    }
}

static enum outcome export_one(struct kl_export *request, const struct kl_trace_file *file)
{
    struct kl_traces *traces = &request->traces;
    struct kl_arena arena = {0};
    struct kl_output outputs[KL_FLEET_TABLES] = {0};
    FILE *files[KL_FLEET_TABLES] = {0};
    size_t wanted = request->with_events ? KL_FLEET_TABLES : KL_EVENTS_TABLE;
    const char *id = id_of(file, &arena);
    char day[16] = "1970-01-01";
    struct tm parts;
    if (gmtime_r(&(time_t){(time_t)(file->start_ns / KL_SECOND)}, &parts))
        strftime(day, sizeof day, "%F", &parts);
    size_t count = 0;
    for (; count < wanted; count++) {
        char *target = kl_format(&arena, "%s/%s/date=%s/%s.parquet", request->output,
                                 kl_table_names[count], day, id);
        make_folders_of(target);
        if (!kl_output_open(&outputs[count], target, traces))
            break;
        kl_output_share(&outputs[count]);
        files[count] = outputs[count].file;
    }
    const char *error = count == wanted ? kl_render_tables(files, file->path, id, traces->window,
                                                           request->symbols, &arena)
                                        : NULL;
    enum outcome outcome = count < wanted ? UNWRITABLE : (error ? UNREADABLE : WRITTEN);
    if (error)
        kl_complain("%s: %s", file->path, error);
    /* The process's own row goes last, so that whoever sees it finds the others. */
    while (count--) {
        if (!kl_output_close(&outputs[count], outcome == WRITTEN) && outcome == WRITTEN)
            outcome = UNWRITABLE;
    }
    kl_arena_free(&arena);
    return outcome;
}

bool kl_export_tables(struct kl_export *request)
{
    size_t written = 0;
    request->output = request->output ? request->output : USUAL_FOLDER;
    if (strcmp(request->output, "-") == 0 || !*request->output) {
        kl_complain("tables are many files; name a folder with -o");
        return false;
    }
    for (size_t index = 0; index < request->traces.files.count; index++) {
        enum outcome outcome = export_one(request, &request->traces.files.item[index]);
        if (outcome == UNWRITABLE)
            return false;
        written += outcome == WRITTEN;
    }
    if (written)
        fprintf(stderr, "Wrote the tables of %zu trace%s in %s.\n", written, kl_plural(written),
                kl_terminal_text(&request->traces.arena, request->output));
    return written != 0;
}

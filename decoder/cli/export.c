#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "decoder/base/units.h"
#include "decoder/cli/cli.h"
#include "decoder/cli/traces.h"
#include "decoder/render/safe_text.h"
#include "decoder/render/snapshot.h"

enum {
    VIEWABLE_EVENTS = 1000000 /* a browser struggles with more */
};

struct request {
    const char *format;
    const char *output;
    uint64_t most_events;
};

/* NULL for stdout. */
static const char *target_of(const struct request *request, const char *path,
                             struct kl_arena *arena)
{
    const char *folder = request->output ? request->output : ".";
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *ending = strstr(name, KL_FILE_SUFFIX);
    if (request->output ? strcmp(request->output, "-") == 0 : !isatty(STDOUT_FILENO))
        return NULL;
    if (!kl_is_folder(folder))
        return request->output;
    return kl_format(arena, "%s/%.*s.pickle", folder,
                     (int)(ending ? (size_t)(ending - name) : strlen(name)), name);
}

/* Beside the target and then renamed, so that a failure leaves what was there. Like a trace, it is
 * for its owner alone. Something like /dev/stdout is written as it is. */
static bool write_file(const char *target, struct kl_model *model, uint64_t most, uint64_t *written,
                       struct kl_arena *arena)
{
    struct stat status;
    bool is_special = lstat(target, &status) == 0 && !S_ISREG(status.st_mode);
    char *scratch = kl_format(arena, "%s.XXXXXX", target);
    int fd = is_special ? -1 : mkstemp(scratch);
    FILE *out = is_special ? fopen(target, "wbe") : (fd < 0 ? NULL : fdopen(fd, "wb"));
    if (!out)
        return false;
    *written = kl_render_snapshot(out, model, most);
    bool failed = ferror(out) != 0;
    failed |= fclose(out) != 0;
    if (is_special || (!failed && rename(scratch, target) == 0))
        return !failed;
    int cause = errno;
    unlink(scratch);
    errno = cause;
    return false;
}

static bool would_destroy(const char *target, const char *source)
{
    struct stat ours;
    struct stat theirs;
    struct kl_header header;
    return kl_trace_peek(target, &header) ||
           (stat(target, &ours) == 0 && stat(source, &theirs) == 0 &&
            ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino);
}

static int write_model(const struct request *request, const char *path, struct kl_model *model,
                       struct kl_arena *arena)
{
    const char *target = target_of(request, path, arena);
    const char *obstacle = kl_against_snapshot(model);
    uint64_t written = 0;
    if (obstacle)
        return kl_complain("%s: makes no snapshot: %s", path, obstacle);
    if (target && would_destroy(target, path))
        return kl_complain("%s is a trace or the input itself; name another file with -o", target);
    if (!target)
        written = kl_render_snapshot(stdout, model, request->most_events);
    else if (!write_file(target, model, request->most_events, &written, arena))
        return kl_complain("%s: cannot be written (%s)", target, strerror(errno));
    if (model->trace->lost[KL_LOSS_ALLOCATOR] || model->trace->unreadable_chunks)
        kl_complain("%s: events are missing, so the snapshot has the latest part that is whole",
                    path);
    if (written > VIEWABLE_EVENTS)
        kl_complain(
            "%s events are more than the viewer handles well; --last 200000 keeps the latest",
            kl_number((double)written).text);
    if (target)
        fprintf(stderr, "Wrote %s. Drop it on pytorch.org/memory_viz.\n",
                kl_terminal_text(arena, target));
    return KL_EXIT_DONE;
}

static int export_one(const struct request *request, const char *path, struct kl_arena *arena)
{
    const char *error = NULL;
    struct kl_trace *trace = kl_trace_open(path, arena, &error);
    if (!trace)
        return kl_complain("%s: %s", path, error);
    struct kl_model *model = kl_model_build(
        trace, (struct kl_model_options){.keeps_transcripts = true, .ignores_time = true});
    int status = write_model(request, path, model, arena);
    kl_model_free(model);
    kl_trace_close(trace);
    return status;
}

static int export_all(const struct request *request, struct kl_traces *traces)
{
    int status = KL_EXIT_BAD_INPUT;
    bool has_a_file_each = request->output ? kl_is_folder(request->output) : isatty(STDOUT_FILENO);
    if (traces->files.count > 1 && !has_a_file_each)
        return kl_complain(
            "there are %zu traces, and a snapshot is of one process; name one, or give "
            "an existing folder with -o",
            traces->files.count);
    for (size_t index = 0; index < traces->files.count; index++) {
        if (export_one(request, traces->files.item[index].path, &traces->arena) == KL_EXIT_DONE)
            status = KL_EXIT_DONE;
    }
    return status;
}

static int run(int count, char **arguments)
{
    static const struct option options[] = {{"format", required_argument, NULL, 'f'},
                                            {"output", required_argument, NULL, 'o'},
                                            {"last", required_argument, NULL, 'l'},
                                            KL_HELP_OPTION,
                                            {0}};
    struct request request = {.most_events = UINT64_MAX};
    for (int option = 0; (option = kl_next_option(&kl_export_command, count, arguments, options,
                                                  KL_HELP_LETTERS "o:")) >= 0;) {
        request.format = option == 'f' ? optarg : request.format;
        request.output = option == 'o' ? optarg : request.output;
        if (option == 'l' && !kl_read_count("--last", optarg, INT32_MAX, &request.most_events))
            return KL_EXIT_BAD_INPUT;
    }
    if (!request.format || strcmp(request.format, "snapshot") != 0)
        return kl_complain("export needs --format snapshot, the one format that there is");
    struct kl_traces traces = {0};
    kl_traces_find(&traces, count - optind, arguments + optind);
    int status = export_all(&request, &traces);
    kl_traces_free(&traces);
    return status;
}

const struct kl_subcommand kl_export_command = {
    .name = "export",
    .purpose = "Write a trace as a PyTorch memory snapshot",
    .help =
        "usage: kernalin export --format snapshot [-o FILE] [--last N] [PATH...]\n\n"
        "Writes what _dump_snapshot() would have, even for a job that was killed. PATH is as for\n"
        "`kernalin report`.\n\n"
        "  --format snapshot  a pickle for pytorch.org/memory_viz and torch.cuda._memory_viz\n"
        "  -o, --output FILE  a file, a folder for one a trace, or - for stdout. Without it:\n"
        "                     stdout if that is no terminal, and else NAME.pickle here\n"
        "  --last N           only each GPU's last N events\n\n"
        "  kernalin export --format snapshot -o killed.pickle\n",
    .run = run,
};

#include "decoder/cli/export.h"

#include <stdlib.h>
#include <unistd.h>

#include "decoder/base/units.h"
#include "decoder/cli/cli.h"
#include "decoder/cli/output.h"
#include "decoder/render/export/perfetto.h"
#include "decoder/render/export/pprof.h"
#include "decoder/render/export/torch_snapshot.h"
#include "decoder/render/safe_text.h"

enum {
    VIEWABLE_EVENTS = 1000000, /* a browser struggles with more */
    PERFETTO_EVENTS = 10 * VIEWABLE_EVENTS,
};

/* NULL for stdout. */
static const char *target_of(struct kl_export *request, const char *path, const char *ending)
{
    const char *folder = request->output ? request->output : ".";
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *suffix = strstr(name, KL_FILE_SUFFIX);
    if (request->output ? strcmp(request->output, "-") == 0 : !isatty(STDOUT_FILENO))
        return NULL;
    if (!kl_is_folder(folder))
        return request->output;
    return kl_format(&request->traces.arena, "%s/%.*s%s", folder,
                     (int)(suffix ? (size_t)(suffix - name) : strlen(name)), name, ending);
}

static bool finish(struct kl_export *request, struct kl_output *output, bool keeps,
                   const char *next)
{
    bool is_written = kl_output_close(output, keeps);
    if (is_written && output->target)
        fprintf(stderr, "Wrote %s. %s\n", kl_terminal_text(&request->traces.arena, output->target),
                next);
    return is_written;
}

static bool write_snapshot(struct kl_export *request, const char *path, struct kl_model *model)
{
    struct kl_output output;
    const char *obstacle = kl_why_no_snapshot(model);
    if (obstacle)
        kl_complain("%s: cannot be written as a snapshot: %s", path, obstacle);
    if (obstacle || !kl_output_open(&output, target_of(request, path, ".pickle"), &request->traces))
        return false;
    uint64_t written = kl_render_snapshot(output.file, model, request->most_events);
    if (model->trace->lost[KL_LOSS_ALLOCATOR] || model->trace->unreadable_chunks)
        kl_complain("%s: events are missing, so the snapshot has only the latest complete part",
                    path);
    if (written > VIEWABLE_EVENTS)
        kl_complain(
            "%s events are more than the viewer handles well; --last 200000 keeps the latest",
            kl_number((double)written).text);
    return finish(request, &output, true, "Drop it on pytorch.org/memory_viz.");
}

static bool load_trace(struct kl_export *request, struct kl_loaded_trace *loaded, size_t index,
                       struct kl_model_options options)
{
    const char *path = request->traces.files.item[index].path;
    options.symbols = request->symbols;
    const char *error =
        kl_load_trace(loaded, path, request->traces.window, options, &request->traces.arena);
    if (error)
        kl_complain("%s: %s", path, error);
    return !error;
}

static bool export_snapshots(struct kl_export *request)
{
    const struct kl_traces *traces = &request->traces;
    bool wrote_any = false;
    bool has_a_file_each = request->output ? kl_is_folder(request->output) : isatty(STDOUT_FILENO);
    if (traces->files.count > 1 && !has_a_file_each) {
        kl_complain("there are %zu traces, and a snapshot is of one process; name one, or give an "
                    "existing folder with -o",
                    traces->files.count);
        return false;
    }
    for (size_t index = 0; index < traces->files.count; index++) {
        struct kl_loaded_trace loaded;
        if (!load_trace(request, &loaded, index,
                        (struct kl_model_options){.keeps_event_logs = true, .ignores_time = true}))
            continue;
        wrote_any |= write_snapshot(request, traces->files.item[index].path, loaded.model);
        kl_unload_trace(&loaded);
    }
    return wrote_any;
}

static bool export_perfetto(struct kl_export *request)
{
    struct kl_traces *traces = &request->traces;
    struct kl_output output;
    if (!kl_output_open(&output, target_of(request, traces->files.item->path, ".pftrace"), traces))
        return false;
    struct kl_perfetto perfetto = {.out = output.file, .symbols = request->symbols};
    for (size_t index = 0; index < traces->files.count; index++) {
        struct kl_arena arena = {0};
        const char *path = traces->files.item[index].path;
        uint64_t before = perfetto.events;
        const char *error = kl_perfetto_add(&perfetto, path, traces->window, &arena);
        if (!error && perfetto.events == before)
            error = "has no events to put on a timeline; `kernalin report` says what it holds";
        if (error)
            kl_complain("%s: %s", path, error);
        kl_arena_free(&arena);
    }
    free(perfetto.pids.item);
    if (perfetto.events > PERFETTO_EVENTS)
        kl_complain(
            "%s events are more than the viewer handles well; --steps or --from keeps fewer",
            kl_number((double)perfetto.events).text);
    return finish(request, &output, perfetto.events != 0, "Open it at ui.perfetto.dev.");
}

static bool export_pprof(struct kl_export *request)
{
    struct kl_traces *traces = &request->traces;
    struct kl_output output;
    if (!kl_output_open(&output, target_of(request, traces->files.item->path, ".pb.gz"), traces))
        return false;
    struct kl_pprof *profile = kl_pprof_new();
    bool has_any = false;
    for (size_t index = 0; index < traces->files.count; index++) {
        struct kl_loaded_trace loaded;
        if (!load_trace(request, &loaded, index, (struct kl_model_options){0}))
            continue;
        if (kl_pprof_add(profile, &loaded))
            has_any = true;
        else
            kl_complain("%s: shows neither memory nor timed kernels; `kernalin report` says why",
                        traces->files.item[index].path);
        kl_unload_trace(&loaded);
    }
    kl_pprof_finish(profile, has_any ? output.file : NULL);
    return finish(request, &output, has_any, "Open it with `pprof -http : FILE`.");
}

static const struct format {
    const char *name;
    bool (*write)(struct kl_export *request);
} formats[] = {{"perfetto", export_perfetto},
               {"pprof", export_pprof},
               {"snapshot", export_snapshots},
               {"tables", kl_export_tables}};

static const struct format *read_options(struct kl_export *request, int count, char **arguments)
{
    static const struct option options[] = {{"format", required_argument, NULL, 'f'},
                                            {"output", required_argument, NULL, 'o'},
                                            {"last", required_argument, NULL, 'l'},
                                            {"events", no_argument, NULL, 'e'},
                                            KL_CHOICE_OPTIONS,
                                            KL_HELP_OPTION,
                                            {0}};
    const struct format *format = NULL;
    for (int option = 0; (option = kl_next_option(&kl_export_command, count, arguments, options,
                                                  KL_HELP_LETTERS "o:")) >= 0;) {
        for (size_t index = 0; option == 'f' && index < KL_COUNT(formats); index++)
            format = strcmp(optarg, formats[index].name) == 0 ? &formats[index] : format;
        request->output = option == 'o' ? optarg : request->output;
        request->with_events |= option == 'e';
        if ((option == 'l' && !kl_read_count("--last", optarg, INT32_MAX, &request->most_events)) ||
            !kl_traces_choose(&request->traces, option, optarg))
            return NULL;
    }
    if (!format)
        kl_complain("export needs --format perfetto, pprof, snapshot or tables");
    else if (request->most_events != UINT64_MAX && format->write != export_snapshots)
        kl_complain("--last is for --format snapshot; use --steps or --from");
    else if (request->with_events && format->write != kl_export_tables)
        kl_complain("--events is for --format tables; leave it out");
    else
        return format;
    return NULL;
}

static int run(int count, char **arguments)
{
    struct kl_export request = {.symbols = kl_symbol_cache_new(), .most_events = UINT64_MAX};
    const struct format *format = read_options(&request, count, arguments);
    if (format && format->write == kl_export_tables) {
        request.traces.descends = true;
        request.traces.wanted_run =
            request.traces.wanted_run ? request.traces.wanted_run : KL_ALL_RUNS;
    }
    if (format)
        kl_traces_find(&request.traces, count - optind, arguments + optind);
    bool done = format && request.traces.files.count && format->write(&request);
    kl_symbol_cache_free(request.symbols);
    kl_traces_free(&request.traces);
    return done ? KL_EXIT_DONE : KL_EXIT_BAD_INPUT;
}

const struct kl_subcommand kl_export_command = {
    .name = "export",
    .purpose = "Write traces for Perfetto, pprof, PyTorch's memory viewer, DuckDB or Spark",
    .help =
        "usage: kernalin export --format FORMAT [-o FILE] [OPTION...] [PATH...]\n\n"
        "PATH is as for `kernalin report`, but tables cover every run, in subfolders too.\n\n"
        "  --format FORMAT      perfetto: a timeline of all processes, for ui.perfetto.dev\n"
        "                       pprof: GPU time and memory at the peak, by stack\n"
        "                       snapshot: what _dump_snapshot() would write, even after a kill\n"
        "                       tables: Parquet files, for DuckDB and Spark\n"
        "  -o, --output FILE    a file, a folder, or - for stdout. Without it: stdout if that is\n"
        "                       not a terminal, or else a file here. Tables go to a folder\n"
        "  --last N             of a snapshot, only each GPU's last N events\n"
        "  --events             with the tables, every event too\n" KL_RUN_HELP KL_WINDOW_HELP "\n"
        "  kernalin export --format perfetto --steps 100-110 -o job.pftrace\n"
        "  kernalin export --format pprof -o job.pb.gz && pprof -top job.pb.gz\n"
        "  kernalin export --format snapshot -o killed.pickle\n"
        "  kernalin export --format tables -o /data/kernalin /scratch/traces\n",
    .run = run,
};

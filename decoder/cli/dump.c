#include <stdlib.h>

#include "decoder/cli/cli.h"
#include "decoder/cli/traces.h"
#include "decoder/render/json/dump.h"
#include "decoder/render/text/dump.h"

enum {
    MAX_LAST = 1000000
};

static void dump_last(struct kl_trace *trace, const struct kl_event_writer *writer, size_t wanted)
{
    struct kl_event *kept = kl_new(wanted, sizeof *kept);
    struct kl_event event;
    size_t seen = 0;
    while (kl_trace_next(trace, &event)) {
        if (event.signal == KL_HAPPENED || event.signal == KL_GAP)
            kept[seen++ % wanted] = event;
    }
    for (size_t index = seen > wanted ? seen - wanted : 0; index < seen; index++)
        kl_render_event(writer, &kept[index % wanted]);
    free(kept);
}

static void dump_trace(const char *path, struct kl_trace *trace, struct kl_event_writer writer,
                       size_t last)
{
    struct kl_arena arena = {0};
    struct kl_sites sites = kl_sites_new(trace, NULL, &arena);
    struct kl_event event;
    writer.sites = &sites;
    if (writer.format->begin_file)
        writer.format->begin_file(&writer, path);
    if (last)
        dump_last(trace, &writer, last);
    while (!last && !ferror(stdout) && kl_trace_next(trace, &event)) {
        if (!trace->windowing || event.signal == KL_HAPPENED || event.signal == KL_GAP)
            kl_render_event(&writer, &event);
    }
    if (trace->unreadable_chunks || trace->end_is_damaged ||
        (kl_has(trace, KL_ENDING) && !trace->has_header))
        kl_complain("%s: parts are damaged or cut off; the rest was read", path);
    kl_sites_free(&sites);
    kl_arena_free(&arena);
}

static bool dump_all(struct kl_traces *traces, struct kl_event_writer writer, size_t last)
{
    bool read_any = false;
    for (size_t index = 0; index < traces->files.count; index++) {
        const char *path = traces->files.item[index].path;
        const char *error = NULL;
        struct kl_trace *trace = kl_trace_open(path, &traces->arena, &error);
        if (!trace) {
            kl_complain("%s: %s", path, error);
            continue;
        }
        kl_trace_limit(trace, traces->window);
        dump_trace(path, trace, writer, last);
        error = kl_why_window_is_empty(trace, &traces->arena);
        if (error)
            kl_complain("%s: %s", path, error);
        kl_trace_close(trace);
        read_any |= !error;
    }
    return read_any;
}

static int run(int count, char **arguments)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"stacks", no_argument, NULL, 's'},
                                            {"last", required_argument, NULL, 'l'},
                                            KL_CHOICE_OPTIONS,
                                            KL_HELP_OPTION,
                                            {0}};
    struct kl_event_writer writer = {.out = stdout};
    bool as_json = false;
    uint64_t last = 0;
    struct kl_traces traces = {0};
    bool is_valid = true;
    for (int option = 0; is_valid && (option = kl_next_option(&kl_dump_command, count, arguments,
                                                              options, KL_HELP_LETTERS)) >= 0;) {
        as_json |= option == 'j';
        writer.with_stacks |= option == 's';
        is_valid = option == 'l' ? kl_read_count("--last", optarg, MAX_LAST, &last)
                                 : kl_traces_choose(&traces, option, optarg);
    }
    if (optind < count && !traces.wanted_run)
        traces.wanted_run = KL_ALL_RUNS;
    if (is_valid)
        kl_traces_find(&traces, count - optind, arguments + optind);
    writer.format = as_json ? &kl_events_as_json : &kl_events_as_text;
    if (writer.format->open)
        writer.format->open(&writer);
    bool done = dump_all(&traces, writer, last);
    if (writer.format->close)
        writer.format->close(&writer);
    kl_traces_free(&traces);
    return done ? KL_EXIT_DONE : KL_EXIT_BAD_INPUT;
}

const struct kl_subcommand kl_dump_command = {
    .name = "dump",
    .purpose = "Print a trace's events, one per line",
    .help =
        "usage: kernalin dump [OPTION...] [PATH...]\n\n"
        "Prints events in the order in which they returned, with the seconds since recording\n"
        "began. Calls that had not returned come last. PATH is as for `kernalin report`, but\n"
        "all the runs of a folder that is named are printed.\n\n"
        "  --json               one JSON object per line\n"
        "  --stacks             whole stacks; with --json, whole kernel signatures too\n"
        "  --last N             only each trace's last N events\n" KL_RUN_HELP KL_WINDOW_HELP "\n"
        "  kernalin dump --last 5 --stacks\n"
        "  kernalin dump | grep driver_alloc\n",
    .run = run,
};

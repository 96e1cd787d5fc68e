#include <limits.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "decoder/cli/cli.h"
#include "decoder/cli/grouping.h"
#include "decoder/cli/output.h"
#include "decoder/cli/report.h"
#include "decoder/cli/server.h"
#include "decoder/read/foreign.h"
#include "decoder/read/trace.h"
#include "decoder/render/export/prometheus.h"
#include "decoder/render/text/watch.h"

#define CLEAR_SCREEN "\033[H\033[J"
/* A folder is listed again when it changes, and in any case this often. */
#define LISTING_SECONDS 60.0

struct watch {
    double interval_seconds;
    bool once;
    const char *address; /* these two may be NULL */
    const char *textfile;
    const char *const *paths;
    size_t path_count;

    struct kl_silences silences;
    struct kl_watcher watcher;
    uint64_t folders_state;
    double listed_seconds;
};

typedef KL_LIST(struct kl_watch_target) targets;

static int by_run_and_rank(const void *left, const void *right)
{
    const struct kl_trace_file *one = left;
    const struct kl_trace_file *other = right;
    int order = KL_DESCENDING(one->run, other->run);
    order = order ? order : KL_DESCENDING(other->rank, one->rank);
    return order ? order : KL_DESCENDING(other->start_ns, one->start_ns);
}

/* The runs of which any process is alive, or else the newest. */
static void choose_runs(struct kl_traces *traces, targets *chosen)
{
    struct kl_trace_file *files = traces->files.item;
    size_t runs = traces->files.count ? kl_group_runs(files, traces->files.count) : 0;
    bool *is_live = kl_arena_new(&traces->arena, runs);
    bool any_is_live = false;
    for (size_t index = 0; index < traces->files.count; index++) {
        struct kl_header header;
        if (kl_trace_peek(files[index].path, &header) && kl_ending_of(&header) == KL_STILL_RUNNING)
            any_is_live = is_live[files[index].run] = true;
    }
    kl_sort(files, traces->files.count, sizeof *files, by_run_and_rank);
    for (size_t index = 0; index < traces->files.count; index++) {
        if (files[index].has_header &&
            (any_is_live ? is_live[files[index].run] : files[index].run + 1 == runs))
            *KL_PUSH(chosen) = (struct kl_watch_target){files[index].path, files[index].run};
    }
}

static void look_around(struct watch *watch)
{
    uint64_t state = 1;
    for (size_t index = 0; index < watch->path_count; index++) {
        struct stat status;
        if (stat(watch->paths[index], &status) == 0 && S_ISDIR(status.st_mode))
            state = kl_hash_bytes(state, &status.st_mtim, sizeof status.st_mtim);
    }
    double now = kl_seconds_now();
    if (state == watch->folders_state && now - watch->listed_seconds < LISTING_SECONDS)
        return;
    struct kl_traces traces = {0};
    targets chosen = {0};
    for (size_t index = 0; index < watch->path_count; index++) {
        if (!kl_traces_list(&traces, watch->paths[index]))
            kl_traces_add(&traces, watch->paths[index]);
    }
    kl_traces_sort(&traces, 0);
    choose_runs(&traces, &chosen);
    kl_watcher_follow(&watch->watcher, chosen.item, chosen.count);
    /* A trace that was just being made has its header by the next look. */
    watch->listed_seconds = state == watch->folders_state ? now : now - LISTING_SECONDS;
    watch->folders_state = state;
    free(chosen.item);
    kl_traces_free(&traces);
}

static bool write_textfile(const char *path, const char *text, size_t length)
{
    struct kl_traces none = {0};
    struct kl_output output;
    bool is_written = kl_output_open(&output, path, &none);
    if (is_written) {
        kl_output_share(&output);
        fwrite(text, 1, length, output.file);
        is_written = kl_output_close(&output, true);
    }
    kl_traces_free(&none);
    return is_written;
}

static void show(struct watch *watch)
{
    struct winsize size = {0};
    bool repaints = isatty(STDOUT_FILENO) && !watch->once;
    if (!repaints && (watch->address || watch->textfile))
        return;
    if (repaints) {
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
        fputs(CLEAR_SCREEN, stdout);
    }
    kl_render_screen(stdout, &watch->watcher,
                     watch->path_count == 1 ? watch->paths[0] : "those paths",
                     size.ws_row ? size.ws_row : UINT_MAX);
}

/* A textfile that cannot be written at first is a mistake. Later it may be a full disk. */
static int follow(struct watch *watch, struct kl_server *server)
{
    for (bool is_first = true;; is_first = false) {
        char *text = NULL;
        size_t length = 0;
        FILE *metrics = open_memstream(&text, &length);
        if (!metrics)
            kl_out_of_memory();
        look_around(watch);
        kl_watcher_refresh(&watch->watcher, watch->once);
        kl_render_metrics(metrics, &watch->watcher);
        fclose(metrics);
        bool fails = watch->textfile && !write_textfile(watch->textfile, text, length) && is_first;
        show(watch);
        fails |= fflush(stdout) != 0;
        fails |= !kl_check_silences(&watch->silences) && is_first;
        if (!fails && !watch->once)
            kl_serve(server, text, length, watch->interval_seconds);
        free(text);
        if (fails || watch->once)
            return fails ? KL_EXIT_BAD_INPUT : KL_EXIT_DONE;
    }
}

static bool read_options(struct watch *watch, int count, char **arguments)
{
    static const struct option options[] = {{"interval", required_argument, NULL, 'i'},
                                            {"once", no_argument, NULL, '1'},
                                            {"listen", required_argument, NULL, 'l'},
                                            {"textfile", required_argument, NULL, 't'},
                                            KL_IGNORE_OPTION,
                                            KL_HELP_OPTION,
                                            {0}};
    for (int option = 0; (option = kl_next_option(&kl_watch_command, count, arguments, options,
                                                  KL_HELP_LETTERS)) >= 0;) {
        char *end = NULL;
        watch->once |= option == '1';
        watch->address = option == 'l' ? optarg : watch->address;
        watch->textfile = option == 't' ? optarg : watch->textfile;
        watch->interval_seconds = option == 'i' ? strtod(optarg, &end) : watch->interval_seconds;
        if (!kl_read_ignore(&watch->silences, option, optarg))
            return false;
        if (end && (*end || !(watch->interval_seconds >= 0.1 && watch->interval_seconds <= 3600))) {
            kl_complain("--interval takes seconds, from 0.1 to 3600; not %s", optarg);
            return false;
        }
    }
    if (watch->once && watch->address)
        kl_complain(
            "--once ends before anyone could connect; use --textfile - to print the metrics");
    for (int index = optind; index < count; index++) {
        struct kl_header header;
        if (!kl_is_folder(arguments[index]) && !kl_trace_peek(arguments[index], &header)) {
            const char *named = kl_name_foreign_file(arguments[index]);
            kl_complain("%s %s", arguments[index],
                        named ? named
                              : "is neither a folder nor a trace that can be read; check the path");
            return false;
        }
    }
    return !(watch->once && watch->address);
}

static int run(int count, char **arguments)
{
    const char *folder = kl_trace_folder();
    struct watch watch = {.interval_seconds = 2};
    watch.watcher.silences = &watch.silences;
    if (!read_options(&watch, count, arguments)) {
        kl_silences_free(&watch.silences);
        return KL_EXIT_BAD_INPUT;
    }
    kl_read_silences_here(&watch.silences);
    watch.paths = optind < count ? (const char *const *)arguments + optind : &folder;
    watch.path_count = optind < count ? (size_t)(count - optind) : 1;
    struct kl_server *server = watch.address ? kl_listen(watch.address) : NULL;
    int status = watch.address && !server ? KL_EXIT_BAD_INPUT : follow(&watch, server);
    kl_server_close(server);
    kl_watcher_free(&watch.watcher);
    kl_silences_free(&watch.silences);
    return status;
}

const struct kl_subcommand kl_watch_command = {
    .name = "watch",
    .purpose = "Follow running jobs, on a screen or for Prometheus",
    .help =
        "usage: kernalin watch [OPTION...] [PATH...]\n\n"
        "Shows each running process's steps, GPU time, memory and findings. It only reads their\n"
        "traces, and keeps to 3% of a core, so the findings of a busy job can be minutes old.\n"
        "A PATH is a trace or a folder. With none, it is $KERNALIN_DIR or kernalin-traces.\n\n"
        "  --listen [HOST:]PORT serve /metrics; on loopback unless a host is given\n"
        "  --textfile FILE      keep the metrics in a file, for node_exporter; - is stdout\n"
        "  --interval SECONDS   between two refreshes; 2 if not given\n" KL_IGNORE_HELP
        "  --once               analyze every process now, print the result, and exit\n\n"
        "  kernalin watch\n"
        "  kernalin watch --listen 9464 /scratch/traces\n",
    .run = run,
};

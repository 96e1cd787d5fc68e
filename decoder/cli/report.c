#include "decoder/cli/report.h"

#include <time.h>
#include <unistd.h>

#include "decoder/cli/cli.h"
#include "decoder/render/safe_text.h"

#define QUIET_SECONDS 0.4 /* a quicker decode shows no progress */

struct progress {
    double started;
    size_t files_done;
    size_t file_count;
    bool shown;
};

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / KL_SECOND;
}

static void show_progress(void *context, double share)
{
    struct progress *progress = context;
    if (seconds_now() - progress->started < QUIET_SECONDS || !isatty(STDERR_FILENO))
        return;
    progress->shown = true;
    fprintf(stderr, "\rReading traces: %3.0f%%",
            100 * ((double)progress->files_done + share) / (double)progress->file_count);
}

bool kl_print_report(FILE *out, const struct kl_traces *traces, const struct kl_text_options *text)
{
    struct kl_report report = {0};
    struct progress progress = {.started = seconds_now(), .file_count = traces->files.count};
    for (; progress.files_done < traces->files.count; progress.files_done++) {
        show_progress(&progress, 0);
        kl_report_add(&report, traces->files.item[progress.files_done].path, show_progress,
                      &progress);
    }
    if (progress.shown)
        fprintf(stderr, "\r%*s\r", (int)sizeof "Reading traces: 100%", "");
    for (size_t index = 0; index < report.unread.count; index++)
        kl_complain("%s: %s", report.unread.item[index].path, report.unread.item[index].error);

    bool read_any = report.processes.count != 0;
    if (read_any) {
        kl_report_conclude(&report);
        if (text)
            kl_render_text(out, &report, text);
        else
            kl_render_json(out, &report);
    }
    kl_report_free(&report);
    return read_any;
}

static int run(int count, char **arguments)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'}, {"all", no_argument, NULL, 'a'}, KL_HELP_OPTION, {0}};
    struct kl_text_options text = {.paths = "", .folder = kl_trace_folder()};
    bool as_json = false;
    for (int option = 0;
         (option = kl_next_option(&kl_report_command, count, arguments, options, false)) >= 0;) {
        as_json |= option == 'j';
        text.everything |= option == 'a';
    }
    struct kl_traces traces = {0};
    kl_traces_find(&traces, count - optind, arguments + optind);
    text.older_traces = traces.older_count;
    for (int index = optind; index < count; index++)
        text.paths = kl_format(&traces.arena, "%s %s", text.paths,
                               kl_shell_word(&traces.arena, arguments[index]));
    bool done = kl_print_report(stdout, &traces, as_json ? NULL : &text);
    kl_traces_free(&traces);
    return done ? KL_EXIT_DONE : KL_EXIT_BAD_INPUT;
}

const struct kl_subcommand kl_report_command = {
    .name = "report",
    .purpose = "Say what is wrong with a job, at which line, and what a change would win",
    .help =
        "usage: kernalin report [--all] [--json] [PATH...]\n\n"
        "Reports on traces, during the job, after it, or after it was killed. A PATH is a trace\n"
        "or a folder of them. With none: the newest run in $KERNALIN_DIR or kernalin-traces.\n\n"
        "  --all    every finding and every process, after the first screen\n"
        "  --json   all of it, for programs\n\n"
        "  kernalin report\n"
        "  kernalin report --json /scratch/job-17 | jq .findings\n",
    .run = run,
};

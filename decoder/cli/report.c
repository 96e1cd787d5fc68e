#include "decoder/cli/report.h"

#include <time.h>
#include <unistd.h>

#include "decoder/cli/cli.h"
#include "decoder/cli/when.h"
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

static bool has_kernel(struct kl_report *report, const char *name)
{
    if (!name || kl_choose_kernel(report, name))
        return true;
    kl_complain("--kernel: no kernel that ran after warm-up has %s in its name; `kernalin report "
                "--all` lists the heaviest",
                name);
    return false;
}

bool kl_print_report(FILE *out, const struct kl_traces *traces, struct kl_report_request request)
{
    struct kl_report report = {.when = request.when, .limit_bytes = request.limit_bytes};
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

    bool read_any = report.processes.count != 0 && kl_has_moment(&report) &&
                    has_kernel(&report, request.kernel);
    if (read_any) {
        kl_report_conclude(&report);
        if (request.text)
            kl_render_text(out, &report, request.text);
        else
            kl_render_json(out, &report);
    }
    kl_report_free(&report);
    return read_any;
}

static int run(int count, char **arguments)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"all", no_argument, NULL, 'a'},
                                            {"at", required_argument, NULL, 't'},
                                            {"kernel", required_argument, NULL, 'k'},
                                            {"memory-limit", required_argument, NULL, 'm'},
                                            KL_HELP_OPTION,
                                            {0}};
    struct kl_text_options text = {.paths = "", .folder = kl_trace_folder()};
    struct kl_report_request request = {.text = &text};
    for (int option = 0; (option = kl_next_option(&kl_report_command, count, arguments, options,
                                                  KL_HELP_LETTERS)) >= 0;) {
        request.text = option == 'j' ? NULL : request.text;
        text.everything |= option == 'a';
        request.kernel = option == 'k' ? optarg : request.kernel;
        if ((option == 't' && !kl_read_when(optarg, &request.when)) ||
            (option == 'm' && !kl_read_memory_limit(optarg, &request.limit_bytes)))
            return KL_EXIT_BAD_INPUT;
    }
    struct kl_traces traces = {0};
    kl_traces_find(&traces, count - optind, arguments + optind);
    text.older_traces = traces.older_count;
    if (request.limit_bytes)
        text.paths = kl_format(&traces.arena, " --memory-limit %llu",
                               (unsigned long long)request.limit_bytes);
    for (int index = optind; index < count; index++)
        text.paths = kl_format(&traces.arena, "%s %s", text.paths,
                               kl_shell_word(&traces.arena, arguments[index]));
    bool done = kl_print_report(stdout, &traces, request);
    kl_traces_free(&traces);
    return done ? KL_EXIT_DONE : KL_EXIT_BAD_INPUT;
}

const struct kl_subcommand kl_report_command = {
    .name = "report",
    .purpose = "Say what is wrong with a job, at which line, and what a change would win",
    .help =
        "usage: kernalin report [--all] [--json] [--at WHEN] [--kernel NAME] [--memory-limit "
        "SIZE]\n"
        "                       [PATH...]\n\n"
        "Reports on traces, during the job, after it, or after it was killed. A PATH is a trace,\n"
        "a torch.profiler trace, a PyTorch memory snapshot, or a folder of them. With none: the\n"
        "newest run in $KERNALIN_DIR or kernalin-traces.\n\n"
        "  --all                every finding, and the top kernels, lines and ranges\n"
        "  --json               all of it, for programs\n"
        "  --at WHEN            every byte of the GPU at: peak, oom, end, step:N, or a time "
        "(12.5s)\n"
        "  --kernel NAME        one kernel in full: its limiter, roofline and counters\n"
        "  --memory-limit SIZE  the memory fraction's cap or the card's size, which snapshots "
        "lack\n\n"
        "  kernalin report\n"
        "  kernalin report --at step:100\n"
        "  kernalin report --json /scratch/job-17 | jq .findings\n",
    .run = run,
};

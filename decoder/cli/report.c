#include "decoder/cli/report.h"

#include <strings.h>
#include <unistd.h>

#include "decoder/cli/cli.h"
#include "decoder/cli/output.h"
#include "decoder/cli/when.h"
#include "decoder/render/html/html.h"
#include "decoder/render/json/report.h"
#include "decoder/render/safe_text.h"
#include "decoder/render/text/report.h"

#define QUIET_SECONDS 0.4 /* a quicker decode shows no progress */

struct progress {
    double started;
    _Atomic bool shown;
};

static void show_progress(void *context, double share)
{
    struct progress *progress = context;
    if (kl_seconds_now() - progress->started < QUIET_SECONDS || !isatty(STDERR_FILENO))
        return;
    progress->shown = true;
    fprintf(stderr, "\rReading traces: %3.0f%%", 100 * share);
}

bool kl_read_report(struct kl_report *report, struct kl_traces *traces)
{
    struct progress progress = {.started = kl_seconds_now()};
    const char **paths =
        (const char **)kl_arena_new(&traces->arena, traces->files.count * sizeof *paths);
    size_t chosen_runs = 0;
    for (size_t index = 0; index < traces->files.count; index++)
        paths[index] = traces->files.item[index].path;
    for (size_t index = 0; index < traces->runs.count; index++) {
        const struct kl_listed_run *run = &traces->runs.item[index];
        report->spans_runs |= run->is_chosen && run->number > 1 && run[-1].is_chosen;
        chosen_runs += run->is_chosen;
    }
    report->is_whole_run = chosen_runs > 0;
    report->window = traces->window;
    kl_report_add_all(report, paths, traces->files.count, show_progress, &progress);
    if (progress.shown)
        fprintf(stderr, "\r%*s\r", (int)sizeof "Reading traces: 100%", "");
    for (size_t index = 0; index < report->unread.count; index++)
        kl_complain("%s: %s", report->unread.item[index].path, report->unread.item[index].error);
    return report->processes.count != 0;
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

static int judge(const struct kl_report *report, const struct kl_report_request *request)
{
    for (size_t index = 0; index < report->findings.count; index++) {
        const struct kl_finding *finding = &report->findings.item[index];
        const char *gate = kl_tripped_gate(&request->gate, finding);
        if (!gate)
            continue;
        kl_complain("--fail-on %s: the report has a finding of severity %s, %s", gate,
                    kl_severity_names[finding->severity], finding->rule);
        return KL_EXIT_GATE;
    }
    return kl_can_judge(&request->gate, report) ? KL_EXIT_DONE : KL_EXIT_BAD_INPUT;
}

static int render(FILE *out, struct kl_report *report, struct kl_traces *traces,
                  const struct kl_report_request *request, struct kl_output *page)
{
    struct kl_text_options text = {request->everything, traces->typed ? traces->typed : "",
                                   &traces->runs, .page = page->target};
    kl_report_conclude(report);
    if (request->page) {
        const char *quoted = kl_render_html(page->file, report, &text);
        if (!kl_output_close(page, true))
            return KL_EXIT_BAD_INPUT;
        if (quoted)
            fprintf(stderr, "The page quotes a few lines of %s.\n",
                    kl_terminal_text(&report->arena, quoted));
    }
    if (page->file != out && request->as_json)
        kl_render_json(out, report, &traces->runs);
    else if (page->file != out)
        kl_render_text(out, report, &text);
    return judge(report, request);
}

/* With several traces, the order of the minor findings decides whether one about ranks is shown. A
 * gate names the first that trips it. */
static bool hides_minor_findings(const struct kl_traces *traces,
                                 const struct kl_report_request *request)
{
    bool gates_them = request->gate.has_severity && request->gate.severity == KL_INFO;
    for (size_t rule = 0; rule < KL_RULE_COUNT; rule++)
        gates_them |= request->gate.has_rule[rule];
    return !request->as_json && !request->everything && !request->page && !gates_them &&
           traces->files.count == 1;
}

int kl_print_report(FILE *out, struct kl_traces *traces, struct kl_report_request *request)
{
    struct kl_report report = {request->when, request->limit_bytes,
                               .hides_minor_findings = hides_minor_findings(traces, request),
                               .silences = &request->silences, .kernel = request->kernel};
    struct kl_output page = {0};
    int status = KL_EXIT_BAD_INPUT;
    if (request->page && !kl_output_open(&page, request->page, traces))
        return status;
    if (kl_read_report(&report, traces) && kl_has_moment(&report) &&
        has_kernel(&report, request->kernel))
        status = render(out, &report, traces, request, &page);
    else
        kl_output_close(&page, false);
    kl_report_free(&report);
    fflush(out);
    return kl_check_silences(&request->silences) ? status : KL_EXIT_BAD_INPUT;
}

bool kl_read_ignore(struct kl_silences *silences, int option, const char *value)
{
    const char *error = option == 'I' ? kl_add_silence(silences, value) : NULL;
    if (error)
        kl_complain("--ignore: %s", error);
    return !error;
}

bool kl_check_silences(struct kl_silences *silences)
{
    size_t count = silences->errors.count;
    for (size_t index = 0; index < count; index++)
        kl_complain("%s", silences->errors.item[index]);
    silences->errors.count = 0;
    return !count;
}

bool kl_read_finding_gate(const char *text, struct kl_finding_gate *gate)
{
    for (unsigned severity = KL_INFO; severity <= KL_CRITICAL; severity++) {
        if (strcasecmp(text, kl_severity_names[severity]) == 0) {
            gate->has_severity = true;
            gate->severity = severity;
            return true;
        }
    }
    for (size_t rule = 0; rule < KL_RULE_COUNT; rule++) {
        if (strcasecmp(text, kl_rules[rule].name) == 0)
            return gate->has_rule[rule] = true;
    }
    return false;
}

bool kl_can_judge(const struct kl_finding_gate *gate, const struct kl_report *report)
{
    bool can = true;
    for (size_t rule = 0; rule < KL_RULE_COUNT; rule++) {
        const struct kl_check *check = &report->check[rule];
        if (gate->has_rule[rule] && check->status != KL_CLEAN && check->status != KL_FOUND) {
            kl_complain("--fail-on %s: it could not be checked: %s", kl_rules[rule].name,
                        check->reason);
            can = false;
        }
    }
    return can;
}

const char *kl_tripped_gate(const struct kl_finding_gate *gate, const struct kl_finding *finding)
{
    if (finding && gate->has_rule[kl_rule_named(finding->rule) - kl_rules])
        return finding->rule;
    return finding && gate->has_severity && finding->severity >= gate->severity
               ? kl_severity_names[gate->severity]
               : NULL;
}

static bool read_options(struct kl_report_request *request, struct kl_traces *traces, int count,
                         char **arguments)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"all", no_argument, NULL, 'a'},
                                            {"html", required_argument, NULL, 'p'},
                                            {"fail-on", required_argument, NULL, 'g'},
                                            {"at", required_argument, NULL, 't'},
                                            {"kernel", required_argument, NULL, 'k'},
                                            {"memory-limit", required_argument, NULL, 'm'},
                                            KL_IGNORE_OPTION,
                                            KL_CHOICE_OPTIONS,
                                            KL_HELP_OPTION,
                                            {0}};
    for (int option = 0; (option = kl_next_option(&kl_report_command, count, arguments, options,
                                                  KL_HELP_LETTERS)) >= 0;) {
        request->as_json |= option == 'j';
        request->everything |= option == 'a';
        request->page = option == 'p' ? optarg : request->page;
        request->kernel = option == 'k' ? optarg : request->kernel;
        if (option == 'g' && !kl_read_finding_gate(optarg, &request->gate)) {
            kl_complain("--fail-on takes info, warning or critical, or a rule's name such as oom; "
                        "not %s",
                        optarg);
            return false;
        }
        if ((option == 't' && !kl_read_when(optarg, &request->when)) ||
            (option == 'm' && !kl_read_memory_limit(optarg, &request->limit_bytes)) ||
            !kl_read_ignore(&request->silences, option, optarg) ||
            !kl_traces_choose(traces, option, optarg))
            return false;
    }
    if (request->limit_bytes)
        traces->typed =
            kl_format(&traces->arena, "%s --memory-limit %llu", traces->typed ? traces->typed : "",
                      (unsigned long long)request->limit_bytes);
    return true;
}

static int run(int count, char **arguments)
{
    struct kl_report_request request = {0};
    struct kl_traces traces = {0};
    int status = KL_EXIT_BAD_INPUT;
    if (read_options(&request, &traces, count, arguments)) {
        kl_traces_find(&traces, count - optind, arguments + optind);
        status = kl_print_report(stdout, &traces, &request);
    }
    kl_traces_free(&traces);
    kl_silences_free(&request.silences);
    return status;
}

const struct kl_subcommand kl_report_command = {
    .name = "report",
    .purpose = "Say what is wrong with a job, at which line, and what a change would save",
    .help =
        "usage: kernalin report [OPTION...] [PATH...]\n\n"
        "Reports on traces, during the job, after it, or after it was killed. A PATH is a trace,\n"
        "a torch.profiler trace, a PyTorch memory snapshot, or a folder, of which the newest run\n"
        "is read. With none, it is $KERNALIN_DIR or kernalin-traces.\n\n"
        "  --all                every finding, and the top kernels, lines and ranges\n"
        "  --html FILE          also write a page with charts, which works offline\n"
        "  --json               all of it, for programs\n"
        "  --fail-on SEVERITY   exit with 1 on a finding this severe: info, warning or critical;\n"
        "                       or, given a rule's name such as oom, on any finding of that "
        "rule\n" KL_IGNORE_HELP
        "  --at WHEN            every byte of the GPU at: peak, oom, end, step:N, or a time "
        "(12.5s)\n"
        "  --kernel NAME        one kernel in full: its limiter, roofline and counters\n"
        "  --memory-limit SIZE  the memory fraction's cap or the GPU's size, which snapshots "
        "lack\n" KL_RUN_HELP KL_WINDOW_HELP "\n"
        "  kernalin report\n"
        "  kernalin report --html report.html\n"
        "  kernalin report --steps 100-200 --fail-on warning\n"
        "  kernalin report --json /scratch/job-17 | jq .findings\n",
    .run = run,
};

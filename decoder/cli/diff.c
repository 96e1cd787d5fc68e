#include <math.h>
#include <stdlib.h>

#include "decoder/cli/cli.h"
#include "decoder/cli/report.h"
#include "decoder/render/json/diff.h"
#include "decoder/render/text/diff.h"

struct gates {
    double most_share[KL_MEASURES]; /* NAN for no limit */
    struct kl_finding_gate findings;
};

struct request {
    bool as_json;
    struct gates gates;
    struct kl_silences silences;
    struct kl_traces traces[2];
};

/* A gate is on a rise, and a rise in the others is no harm. */
static bool takes_limit(enum kl_measure measure)
{
    return measure != KL_BUSY_SHARE && measure != KL_THROUGHPUT;
}

static bool read_gate(const char *text, struct gates *gates)
{
    size_t length = strcspn(text, "=");
    if (kl_read_finding_gate(text, &gates->findings))
        return true;
    for (unsigned measure = 0; measure < KL_MEASURES && text[length]; measure++) {
        char *end = NULL;
        double percent = strtod(text + length + 1, &end);
        if (takes_limit(measure) && strlen(kl_measure_names[measure]) == length &&
            strncmp(text, kl_measure_names[measure], length) == 0 && end > text + length + 1 &&
            strcmp(end, "%") == 0 && percent >= 0) {
            gates->most_share[measure] = percent / 100;
            return true;
        }
    }
    kl_complain(
        "--fail-on takes a severity, a rule's name, or a limit such as step-time=5%%, on "
        "step-time, mean-step-time, p95-step-time, peak-memory, peak-tensors or launches; not %s",
        text);
    return false;
}

/* A gate that cannot be judged must not pass. */
static int judge(const struct kl_comparison *comparison, const struct gates *gates)
{
    int status = KL_EXIT_DONE;
    bool is_unknown = !kl_can_judge(&gates->findings, comparison->after);
    for (unsigned measure = 0; measure < KL_MEASURES; measure++) {
        const struct kl_change *change = &comparison->measure[measure];
        if (!isnan(gates->most_share[measure]) && isnan(change->share + change->noise)) {
            kl_complain("--fail-on %s: the runs do not show it well enough; record more steps, or "
                        "drop this limit",
                        change->name);
            is_unknown = true;
        } else if (change->share > gates->most_share[measure] && kl_is_above_noise(change)) {
            kl_complain("--fail-on %s: it rose by %.1f%%, and the limit is %g%%", change->name,
                        100 * change->share, 100 * gates->most_share[measure]);
            status = KL_EXIT_GATE;
        }
    }
    for (size_t index = 0; index < comparison->finding_count; index++) {
        const struct kl_finding_change *change = &comparison->finding[index];
        const char *gate = kl_tripped_gate(&gates->findings, change->after);
        if (gate && !kl_tripped_gate(&gates->findings, change->before)) {
            kl_complain("--fail-on %s: %s is new", gate, change->after->rule);
            status = KL_EXIT_GATE;
        }
    }
    return is_unknown && status == KL_EXIT_DONE ? KL_EXIT_BAD_INPUT : status;
}

/* With one folder or none: the run that is wanted, and the one before it. */
static bool find_both(struct request *request, int count, char **paths)
{
    struct kl_traces *before = &request->traces[0];
    struct kl_traces *after = &request->traces[1];
    before->window = after->window;
    if (count > 2 || (count == 2 && after->wanted_run)) {
        kl_complain("diff takes BEFORE and AFTER, or else one folder and --run; not more");
        return false;
    }
    kl_traces_find(after, count > 0, paths + (count == 2));
    size_t number = 0;
    for (size_t index = after->runs.count; index--;)
        number = after->runs.item[index].is_chosen ? after->runs.item[index].number : number;
    if (after->files.count && count < 2 && number < 2) {
        kl_complain("there is no earlier run to compare with; record the job again, or give both "
                    "BEFORE and AFTER");
        return false;
    }
    before->wanted_run = count < 2 ? kl_format(&before->arena, "%zu", number - 1) : NULL;
    if (after->files.count)
        kl_traces_find(before, count > 0, paths);
    return before->files.count != 0;
}

static int compare(struct request *request)
{
    struct kl_report reports[2] = {{.silences = &request->silences},
                                   {.silences = &request->silences}};
    int status = KL_EXIT_BAD_INPUT;
    if (kl_read_report(&reports[0], &request->traces[0]) &&
        kl_read_report(&reports[1], &request->traces[1])) {
        struct kl_comparison comparison;
        kl_report_conclude(&reports[0]);
        kl_report_conclude(&reports[1]);
        kl_compare(&comparison, &reports[0], &reports[1]);
        if (request->as_json)
            kl_render_comparison_json(stdout, &comparison);
        else
            kl_render_comparison_text(stdout, &comparison, request->traces[1].typed);
        fflush(stdout);
        status = judge(&comparison, &request->gates);
        status = kl_check_silences(&request->silences) ? status : KL_EXIT_BAD_INPUT;
    }
    kl_report_free(&reports[0]);
    kl_report_free(&reports[1]);
    return status;
}

static int run(int count, char **arguments)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"fail-on", required_argument, NULL, 'g'},
                                            KL_IGNORE_OPTION,
                                            KL_CHOICE_OPTIONS,
                                            KL_HELP_OPTION,
                                            {0}};
    struct request request = {0};
    for (unsigned measure = 0; measure < KL_MEASURES; measure++)
        request.gates.most_share[measure] = NAN;
    bool is_valid = true;
    for (int option = 0; is_valid && (option = kl_next_option(&kl_diff_command, count, arguments,
                                                              options, KL_HELP_LETTERS)) >= 0;) {
        request.as_json |= option == 'j';
        is_valid = option == 'g' ? read_gate(optarg, &request.gates)
                                 : kl_read_ignore(&request.silences, option, optarg) &&
                                       kl_traces_choose(&request.traces[1], option, optarg);
    }
    int status = is_valid && find_both(&request, count - optind, arguments + optind)
                     ? compare(&request)
                     : KL_EXIT_BAD_INPUT;
    kl_traces_free(&request.traces[0]);
    kl_traces_free(&request.traces[1]);
    kl_silences_free(&request.silences);
    return status;
}

const struct kl_subcommand kl_diff_command = {
    .name = "diff",
    .purpose = "Compare two runs, and say whether a change is above the noise",
    .help =
        "usage: kernalin diff [OPTION...] [[BEFORE] AFTER]\n\n"
        "Compares step time, throughput, ranges, phases, memory, launches, kernels and findings,\n"
        "and names what limits the job now. Each is a PATH as for `kernalin report`. With one\n"
        "folder or none, its newest run is compared with the one before.\n\n"
        "  --json               all of it, for programs\n"
        "  --fail-on GATE       exit with 1 on a new finding of a severity (warning) or a rule\n"
        "                       (oom), or on a rise above a limit and the noise (step-time=5%).\n"
        "                       Limits are on step-time (the median), mean-step-time,\n"
        "                       p95-step-time, peak-memory, peak-tensors and launches. It may be\n"
        "                       given more than once\n" KL_IGNORE_HELP
        "  --run RUN            with one folder: this run, in place of the newest\n" KL_WINDOW_HELP
        "\n"
        "  kernalin diff\n"
        "  kernalin diff main/ branch/ --fail-on step-time=5% --fail-on peak-memory=5%\n",
    .run = run,
};

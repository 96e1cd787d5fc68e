/* The first screen: verdict, evidence, lines, actions and limits, in 24 lines. Then, on request,
 * every finding and every process. */
#include <math.h>

#include "decoder/findings/common.h"
#include "decoder/render/page.h"
#include "decoder/render/record_names.h"
#include "decoder/render/render.h"
#include "decoder/render/safe_text.h"

enum {
    SCREEN_LINES = 24,
    SITE_COLUMNS = 44,
    /* A running job is nearly always inside some call. Only a long one is news. */
    LONG_WAIT_SECONDS = 2,
};

struct writer {
    struct kl_page page;
    struct kl_report *report;
    struct kl_arena *arena;
    const struct kl_text_options *options;
    size_t shown; /* how many lines, actions and notes each list may have */
    bool spaced;
    bool terse; /* checks that could not run are only named */
};

static void put(struct writer *writer, const char *label, const char *text)
{
    kl_page_paragraph(&writer->page, label, KL_PAGE_MARGIN, text);
}

static void put_gap(struct writer *writer)
{
    if (writer->spaced)
        kl_page_line(&writer->page, "");
}

static void put_exhibit(struct writer *writer, const struct kl_exhibit *exhibit, size_t most)
{
    if (!exhibit)
        return;
    if (exhibit->caption) {
        put_gap(writer);
        kl_page_line(&writer->page, exhibit->caption);
    }
    for (size_t index = 0; index < exhibit->row_count; index++) {
        const char *remark = exhibit->row[index].remark;
        kl_page_item(&writer->page, kl_format(writer->arena, "%-26s%10s%s%s",
                                              exhibit->row[index].label, exhibit->row[index].value,
                                              remark ? "   " : "", remark ? remark : ""));
    }
    size_t count = exhibit->culprit_count < most ? exhibit->culprit_count : most;
    if (!count)
        return;
    put_gap(writer);
    kl_page_line(&writer->page, exhibit->culprit_caption);
    int width = 0;
    const char *where[KL_MAX_CULPRITS];
    for (size_t index = 0; index < count; index++) {
        where[index] = kl_site_text(writer->arena, &exhibit->culprit[index].site);
        if ((int)strlen(where[index]) > width && strlen(where[index]) <= SITE_COLUMNS)
            width = (int)strlen(where[index]);
    }
    for (size_t index = 0; index < count; index++)
        kl_page_item(&writer->page,
                          kl_format(writer->arena, "%-*s   %s", width, where[index],
                                    exhibit->culprit[index].summary));
}

/* Ranks of one job usually share a problem, and one action mends it in all. */
static bool repeats_earlier(const struct kl_report *report, size_t index)
{
    const struct kl_finding *finding = &report->findings.item[index];
    for (size_t earlier = 0; earlier < index; earlier++) {
        const struct kl_finding *other = &report->findings.item[earlier];
        if ((other->rule == finding->rule && other->site.key == finding->site.key) || other->advice == finding->advice)
            return true;
    }
    return false;
}

static void put_action(struct writer *writer, size_t number, const char *text)
{
    kl_page_paragraph(
        &writer->page,
        kl_format(writer->arena, "%-*s%zu.", KL_PAGE_MARGIN, number == 1 ? "Do this" : "", number),
        KL_PAGE_MARGIN + 3, text);
}

static void put_actions(struct writer *writer)
{
    struct kl_report *report = writer->report;
    size_t number = 0;
    if (!report->exhibit)
        return;
    put_gap(writer);
    for (size_t index = 0; index < report->findings.count && number < writer->shown; index++) {
        const struct kl_finding *finding = &report->findings.item[index];
        if (finding->severity >= KL_WARNING && !repeats_earlier(report, index))
            put_action(writer, ++number, finding->advice);
    }
    if (report->findings.item[0].wont_help)
        put(writer, "Won't help", report->findings.item[0].wont_help);
}

static const char *describe_snapshot(struct writer *writer, const struct kl_summary *process)
{
    if (!process->counts.tensor_allocs)
        return "A PyTorch memory snapshot with no history: only its last state is known.";
    return kl_format(writer->arena, "A PyTorch memory snapshot: %s events%s, %s.",
                     kl_number((double)process->counts.events).text,
                     process->lacks_times ? "" : kl_format(writer->arena, " over %s", kl_time((double)process->last_ns).text),
                     process->wrapped ? "starting mid-run" : "from the first allocation");
}

static const char *describe_process(struct writer *writer, const struct kl_summary *process)
{
    static const char *const endings[] = {"end unknown", "exited", "killed", "still running"};
    if (process->is_snapshot)
        return describe_snapshot(writer, process);
    const char *gpu = process->device_count ? process->device[0].name : NULL;
    return kl_format(
        writer->arena, "%s (pid %s, %s) on %s: %s events over %s%s.",
        process->has_header ? process->identity.program : "a process",
        process->has_header ? kl_format(writer->arena, "%u", process->identity.pid) : "unknown",
        process->exit_status > 0 ? kl_format(writer->arena, "exit status %d", process->exit_status)
                                 : endings[process->ending],
        gpu && *gpu ? gpu : "an unnamed GPU", kl_number((double)process->counts.events).text,
        process->wrapped ? "the last " : "",
        kl_time((double)(process->last_ns - process->first_ns)).text);
}

static const char *describe_processes(struct writer *writer)
{
    const struct kl_report *report = writer->report;
    size_t by_ending[KL_STILL_RUNNING + 1] = {0};
    double events = 0;
    if (report->processes.count == 1)
        return describe_process(writer, report->processes.item);
    for (size_t index = 0; index < report->processes.count; index++) {
        by_ending[report->processes.item[index].ending]++;
        events += (double)report->processes.item[index].counts.events;
    }
    return kl_format(writer->arena,
                     "%zu processes (%zu exited, %zu killed, %zu running): %s events.",
                     report->processes.count, by_ending[KL_ENDED_EXIT], by_ending[KL_ENDED_KILLED],
                     by_ending[KL_STILL_RUNNING], kl_number(events).text);
}

/* Returns how many there are, of which it prints no more than `room`. */
static size_t put_notes(struct writer *writer, const struct kl_summary *process, const char *prefix,
                        size_t room)
{
    size_t count = 0;
    for (size_t index = 0; index < process->unfinished_count; index++) {
        const struct kl_unfinished_call *call = &process->unfinished[index];
        if (process->ending == KL_STILL_RUNNING && call->waited_ns < LONG_WAIT_SECONDS * KL_SECOND)
            continue;
        if (count++ < room)
            put(writer, "In a call",
                kl_format(writer->arena, "%s%s %s at %s%s.", prefix, kl_op_name(call->record),
                          kl_kind_name(call->record), kl_site_text(writer->arena, &call->site),
                          call->waited_ns ? kl_format(writer->arena, ", for at least %s",
                                                      kl_time((double)call->waited_ns).text)
                                          : ""));
    }
    for (size_t index = 0; index < process->note_count; index++) {
        if (count++ < room)
            put(writer, "Note", kl_format(writer->arena, "%s%s", prefix, process->note[index]));
    }
    return count;
}

static void put_minor_findings(struct writer *writer)
{
    size_t count = 0;
    for (size_t index = 0; index < writer->report->findings.count; index++)
        count += writer->report->findings.item[index].severity == KL_INFO;
    if (count && !writer->options->everything)
        put(writer, "Also",
            kl_format(writer->arena, "%zu minor finding%s, shown with --all.", count,
                      kl_plural(count)));
}

static bool is_unchecked(const struct kl_report *report, size_t rule)
{
    enum kl_status status = report->check[rule].status;
    return status == KL_UNAVAILABLE || (status == KL_NOTHING_TO_CHECK && !report->exhibit);
}

/* Rules with the same reason share a line. */
static void put_unchecked(struct writer *writer)
{
    const struct kl_report *report = writer->report;
    bool said[KL_RULE_COUNT] = {false};
    for (size_t first = 0; first < KL_RULE_COUNT; first++) {
        const char *reason = report->check[first].reason;
        const char *names = NULL;
        for (size_t rule = first; rule < KL_RULE_COUNT && is_unchecked(report, first); rule++) {
            if (said[rule] || !is_unchecked(report, rule) ||
                !(writer->terse || strcmp(report->check[rule].reason, reason) == 0))
                continue;
            said[rule] = true;
            names = names ? kl_format(writer->arena, "%s, %s", names, kl_rules[rule].name) : kl_rules[rule].name;
        }
        if (names)
            put(writer, "Not checked",
                kl_format(writer->arena, "%s: %s.", names, writer->terse ? "--all says why" : reason));
    }
}

static void put_limits(struct writer *writer)
{
    struct kl_report *report = writer->report;
    const struct kl_text_options *options = writer->options;
    size_t notes = 0;
    put_gap(writer);
    put_minor_findings(writer);
    put(writer, "Evidence", describe_processes(writer));
    put_unchecked(writer);
    for (size_t index = 0; index < report->processes.count; index++) {
        const struct kl_summary *process = &report->processes.item[index];
        notes += put_notes(writer, process, kl_process_prefix(report, process),
                           notes < writer->shown ? writer->shown - notes : 0);
    }
    if (notes > writer->shown && !options->everything)
        put(writer, "", kl_format(writer->arena, "%zu more with --all.", notes - writer->shown));
    if (report->unread.count)
        put(writer, "Left out",
            kl_format(writer->arena, "%zu file%s that could not be read.", report->unread.count,
                      kl_plural(report->unread.count)));
    if (options->older_traces)
        put(writer, "Left out",
            kl_format(writer->arena, "%zu trace%s of earlier runs; `kernalin report %s` reads all.",
                      options->older_traces, kl_plural(options->older_traces),
                      kl_shell_word(writer->arena, options->folder)));
}

static void put_next(struct writer *writer, const char *command)
{
    kl_page_line(&writer->page, kl_format(writer->arena, "%-*skernalin %s%s", KL_PAGE_MARGIN,
                                          "Next", command, writer->options->paths));
}

/* A snapshot is opened to see what memory went on, even when no rule has anything to say. */
static const struct kl_exhibit *first_exhibit(const struct kl_report *report)
{
    const struct kl_summary *process = report->processes.item;
    const struct kl_account *fullest = NULL;
    if (report->exhibit || report->processes.count > 1 || !process->is_snapshot)
        return report->exhibit;
    for (size_t index = 0; index < process->device_count; index++) {
        const struct kl_account *account = process->device[index].account;
        if (account && (!fullest || account->cache.reserved_bytes > fullest->cache.reserved_bytes))
            fullest = account;
    }
    return fullest ? &fullest->exhibit : NULL;
}

static void put_first_screen(struct writer *writer)
{
    kl_page_paragraph(&writer->page, "", 0, writer->report->verdict);
    put_exhibit(writer, first_exhibit(writer->report), writer->shown);
    put_actions(writer);
    put_limits(writer);
}

/* Gives up reasons, then rows and blank lines, until it fits with its last line. */
static void fit_first_screen(struct writer *writer)
{
    static const struct {
        size_t shown;
        bool spaced;
        bool terse;
    } layouts[] = {{3, true, false}, {3, true, true},  {2, true, true},
                   {3, false, true}, {2, false, true}, {1, false, true}};
    for (size_t index = 0; index < KL_COUNT(layouts); index++) {
        writer->shown = layouts[index].shown;
        writer->spaced = layouts[index].spaced;
        writer->terse = layouts[index].terse && !writer->options->everything;
        struct writer trial = *writer;
        trial.page.out = NULL;
        put_first_screen(&trial);
        if (trial.page.lines < SCREEN_LINES || writer->options->everything)
            return;
    }
}

static void put_heading(struct writer *writer, const char *text)
{
    put_gap(writer);
    kl_page_paragraph(&writer->page, "==", 3, text);
}

static void put_finding(struct writer *writer, const struct kl_finding *finding)
{
    struct kl_report *report = writer->report;
    const struct kl_place *place = &finding->site.place;
    put_heading(writer,
                kl_format(writer->arena, "%s%s (%s, %s)",
                          kl_process_prefix(report, &report->processes.item[finding->process]),
                          finding->rule, kl_severity_names[finding->severity],
                          kl_evidence_names[finding->evidence]));
    kl_page_paragraph(&writer->page, "", 0, finding->title);
    put_exhibit(writer, &finding->exhibit, KL_MAX_CULPRITS);
    put_gap(writer);
    if (place->line)
        put(writer, "Line",
            kl_format(writer->arena, "%s:%u in %s", place->file, place->line,
                      place->function ? place->function : "an unknown function"));
    if (finding->kernel)
        put(writer, "Kernel", finding->kernel);
    put(writer, "Do this", finding->advice);
    if (finding->wont_help)
        put(writer, "Won't help", finding->wont_help);
}

static const char *bytes_text(struct writer *writer, double bytes)
{
    return isnan(bytes) ? "unknown"
                        : kl_keep(writer->arena, kl_bytes((uint64_t)fmin(bytes, 0x1p62)).text);
}

static void put_accounts(struct writer *writer, const struct kl_summary *process)
{
    for (size_t index = 0; index < process->device_count; index++) {
        if (process->device[index].account)
            put_exhibit(writer, &process->device[index].account->exhibit, KL_MAX_CULPRITS);
    }
}

static void put_process(struct writer *writer, const struct kl_summary *process)
{
    const struct kl_counts *counts = &process->counts;
    put_heading(writer, describe_process(writer, process));
    put(writer, "File", process->path);
    if (!process->is_snapshot)
    put(writer, "Calls",
        kl_format(writer->arena,
                  "%s launches, %s graph launches, %s copies, %s synchronizations, %s driver "
                  "allocations, %s tensor allocations; %s failed",
                  kl_number((double)counts->launches).text,
                  kl_number((double)counts->graph_launches).text,
                  kl_number((double)counts->copies).text, kl_number((double)counts->syncs).text,
                  kl_number((double)counts->driver_allocs).text,
                  kl_number((double)counts->tensor_allocs).text,
                  kl_number((double)counts->failed_calls).text));
    if (process->steady_steps)
        put(writer, "Steps",
            kl_format(writer->arena, "%s; after warm-up, median %s and p95 %s",
                      kl_number((double)process->steps).text, kl_time(process->median_step_ns).text,
                      kl_time(process->p95_step_ns).text));
    if (process->settings && *process->settings)
        put(writer, "Settings", process->settings);
    for (size_t index = 0; index < process->device_count; index++) {
        const struct kl_device_summary *device = &process->device[index];
        put(writer, kl_format(writer->arena, "GPU %u", device->index),
            kl_format(writer->arena, "peak requested %s, reserved %s, of %s; busy %s",
                      bytes_text(writer, device->peak_requested_bytes),
                      bytes_text(writer, device->peak_reserved_bytes),
                      bytes_text(writer, device->total_bytes),
                      isnan(device->busy_share) ? "unknown" : kl_percent(device->busy_share).text));
    }
    put_notes(writer, process, "", SIZE_MAX);
    put_accounts(writer, process);
}

/* What `--at` asks for. */
static void put_moment(struct writer *writer)
{
    const struct kl_report *report = writer->report;
    writer->spaced = true;
    for (size_t index = 0; index < report->processes.count; index++) {
        if (index)
            put_gap(writer);
        kl_page_paragraph(&writer->page, "", 0, describe_process(writer, &report->processes.item[index]));
        put_accounts(writer, &report->processes.item[index]);
    }
    put_gap(writer);
    put_next(writer, "report");
}

void kl_render_text(FILE *out, struct kl_report *report, const struct kl_text_options *options)
{
    struct writer writer = {
        .page = {.out = out, .arena = &report->arena},
        .report = report,
        .arena = &report->arena,
        .options = options,
    };
    if (report->when.kind != KL_WHEN_IT_MATTERS && !options->everything) {
        put_moment(&writer);
        return;
    }
    fit_first_screen(&writer);
    put_first_screen(&writer);
    if (!options->everything) {
        put_next(&writer, "report --all");
        return;
    }
    writer.spaced = true;
    for (size_t index = 0; index < report->findings.count; index++)
        put_finding(&writer, &report->findings.item[index]);
    for (size_t index = 0; index < report->processes.count; index++)
        put_process(&writer, &report->processes.item[index]);
    put_gap(&writer);
    put_next(&writer, "dump --last 20");
}

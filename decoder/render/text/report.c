/* The first screen: verdict, evidence, lines, actions and limits, in 24 lines. */
#include "decoder/render/text/report.h"

#include <math.h>
#include <stdlib.h>

#include "decoder/findings/ranks/ranks.h"
#include "decoder/findings/wording.h"
#include "decoder/render/text/compute.h"
#include "decoder/render/text/kernels.h"
#include "decoder/render/text/phases.h"
#include "decoder/render/text/time.h"
#include "decoder/render/text/whole_run.h"

enum {
    SCREEN_LINES = 24,
    NAMED_RUNS = 2,
};

static bool repeats_earlier(const struct kl_report *report, size_t index)
{
    const struct kl_finding *finding = &report->findings.item[index];
    for (size_t earlier = 0; earlier < index; earlier++) {
        const struct kl_finding *other = &report->findings.item[earlier];
        if ((other->rule == finding->rule && other->site.key == finding->site.key) ||
            other->advice == finding->advice)
            return true;
    }
    return false;
}

static void put_action(struct kl_writer *writer, size_t number, const char *text)
{
    kl_terminal_paragraph(&writer->page,
                          kl_format(writer->arena, "%-*s%zu.", KL_TERMINAL_MARGIN,
                                    number == 1 ? "Do this" : "", number),
                          KL_TERMINAL_MARGIN + 3, text);
}

static void put_actions(struct kl_writer *writer)
{
    struct kl_report *report = writer->report;
    size_t number = 0;
    if (!report->table)
        return;
    kl_put_gap(writer);
    for (size_t index = 0; index < report->findings.count && number < writer->shown; index++) {
        const struct kl_finding *finding = &report->findings.item[index];
        if (finding->severity >= KL_WARNING && !repeats_earlier(report, index))
            put_action(writer, ++number,
                       kl_format(writer->arena, "%s%s",
                                 finding->process_count < report->processes.count && index
                                     ? kl_finding_prefix(report, finding)
                                     : "",
                                 finding->advice));
    }
    if (report->findings.item[0].wont_help)
        kl_put(writer, "Won't help", report->findings.item[0].wont_help);
}

static const char *describe_processes(struct kl_writer *writer)
{
    const struct kl_report *report = writer->report;
    size_t by_ending[KL_STILL_RUNNING + 1] = {0};
    double events = 0;
    double cost_share = NAN;
    bool had_cupti = false;
    if (report->processes.count == 1)
        return kl_describe_process(writer, report->processes.item);
    for (size_t index = 0; index < report->processes.count; index++) {
        by_ending[report->processes.item[index].end.ending]++;
        events += (double)report->processes.item[index].run.counts.events;
        cost_share = fmax(cost_share, report->processes.item[index].run.cost_share);
        had_cupti |= report->processes.item[index].run.counts.activities > 0;
    }
    if (by_ending[KL_ENDED_UNKNOWN] == report->processes.count)
        return kl_format(writer->arena, "%zu files: %s events.", report->processes.count,
                         kl_number(events).text);
    return kl_format(
        writer->arena, "%s%zu processes (%zu exited, %zu killed, %zu running): %s events%s%s.",
        *report->job.identity.name ? kl_format(writer->arena, "job %s, ", report->job.identity.name)
                                   : "",
        report->processes.count, by_ending[KL_ENDED_EXIT], by_ending[KL_ENDED_KILLED],
        by_ending[KL_STILL_RUNNING], kl_number(events).text,
        kl_cost_text(writer, cost_share, had_cupti), isnan(cost_share) ? "" : " at most");
}

/* Where the GPU is held up and no one thing warrants a warning, the small gains are the answer. */
static const char *small_gains_text(struct kl_writer *writer)
{
    const struct kl_report *report = writer->report;
    const char *text = "";
    size_t named = 0;
    if (report->table || !report->is_underused)
        return text;
    for (size_t index = 0; index < report->findings.count && named < writer->shown; index++) {
        const struct kl_finding *finding = &report->findings.item[index];
        const struct kl_metric *gain = kl_metric_of(&finding->metrics, "gain_share");
        if (gain && gain->number > 0 && finding->site.key)
            text = kl_format(writer->arena, "%s%s %s at %s, up to %s", text, named++ ? ";" : ":",
                             finding->rule, kl_where(writer->arena, &finding->site.place),
                             kl_percent(gain->number).text);
    }
    return text;
}

static void put_minor_findings(struct kl_writer *writer)
{
    size_t count = 0;
    for (size_t index = 0; index < writer->report->findings.count; index++)
        count += writer->report->findings.item[index].severity == KL_INFO &&
                 &writer->report->findings.item[index] != writer->report->ending;
    if (count && !writer->options->everything)
        kl_put(writer, "Also",
               kl_format(writer->arena, "%zu minor finding%s, shown with --all%s.", count,
                         kl_plural(count), small_gains_text(writer)));
}

static bool is_unchecked(const struct kl_report *report, size_t rule)
{
    enum kl_status status = report->check[rule].status;
    bool is_on_scorecard = strcmp(report->check[rule].reason, KL_NEEDS_COUNTERS) == 0;
    return status == KL_UNAVAILABLE ||
           (status == KL_NOTHING_TO_CHECK && !report->table && !is_on_scorecard &&
            kl_rules[rule].area != KL_ABOUT_ENDING &&
            strcmp(report->check[rule].reason, KL_NEEDS_RANKS) != 0);
}

/* Rules with the same reason share a line. */
static void put_unchecked(struct kl_writer *writer)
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
            names = names ? kl_format(writer->arena, "%s, %s", names, kl_rules[rule].name)
                          : kl_rules[rule].name;
        }
        if (names)
            kl_put(writer, "Not checked",
                   kl_format(writer->arena, "%s: %s.", names,
                             writer->terse ? "--all says why" : reason));
    }
}

/* Whatever else has to give way, the ranks that differ are named. */
static void put_odd_ranks(struct kl_writer *writer)
{
    struct kl_report *report = writer->report;
    const char *text = NULL;
    for (size_t index = 1; index < report->findings.count; index++) {
        const struct kl_finding *finding = &report->findings.item[index];
        if (finding->brief && (finding->severity >= KL_WARNING))
            text = kl_format(writer->arena, "%s%s%s", text ? text : "", text ? "; " : "",
                             finding->brief);
    }
    if (!report->table && report->findings.count && report->findings.item->brief)
        text = report->findings.item->brief;
    if (report->job.missing_text)
        text = kl_format(writer->arena, "%s%s%s left no readable trace", text ? text : "",
                         text ? "; " : "", report->job.missing_text);
    if (text)
        kl_put(writer, "Ranks", kl_format(writer->arena, "%s.", text));
}

static void put_left_out(struct kl_writer *writer)
{
    const struct kl_report *report = writer->report;
    const kl_runs *runs = writer->options->runs;
    const char *named = "";
    size_t count = 0;
    if (report->unread.count)
        kl_put(writer, "Left out",
               kl_format(writer->arena, "%zu file%s that could not be read.", report->unread.count,
                         kl_plural(report->unread.count)));
    for (size_t index = runs->count; index--;) {
        if (!runs->item[index].is_chosen &&
            (count++ < (writer->terse ? 1 : NAMED_RUNS) || writer->options->everything))
            named = kl_format(writer->arena, "%s%s%s", named, *named ? ", " : "",
                              kl_run_text(writer->arena, &runs->item[index]));
    }
    if (count)
        kl_put(writer, "Left out",
               kl_format(writer->arena, "%zu other run%s, for --run: %s.", count, kl_plural(count),
                         named));
}

/* One line for all the processes that have this note. */
static void put_shared_note(struct kl_writer *writer, const char *note)
{
    struct kl_report *report = writer->report;
    struct kl_process_set set = kl_new_process_set(&report->arena, &report->processes);
    for (size_t index = 0; index < report->processes.count; index++) {
        const struct kl_summary *process = &report->processes.item[index];
        if (kl_is_among(note, process->note, process->note_count))
            set.item[set.count++] = index;
    }
    kl_put(writer, "Note",
           kl_format(writer->arena, "%s%s", kl_process_set_prefix(report, set), note));
}

/* The verdict's own rows then say who waits where. */
static bool shows_waits(const struct kl_report *report)
{
    return report->table && kl_rule_named(report->findings.item->rule)->area >= KL_ABOUT_RANKS &&
           report->findings.item->severity == KL_CRITICAL;
}

static void put_notes(struct kl_writer *writer)
{
    struct kl_report *report = writer->report;
    KL_LIST(const char *) said = {0};
    size_t count = 0;
    for (size_t index = 0; index < report->processes.count; index++) {
        const struct kl_summary *process = &report->processes.item[index];
        if (!shows_waits(report))
            count += kl_put_calls(writer, process, kl_process_prefix(report, process),
                                  count < writer->shown ? writer->shown - count : 0);
        for (size_t next = 0; next < process->note_count; next++) {
            const char *note = process->note[next];
            if (kl_is_among(note, said.item, said.count))
                continue;
            *KL_PUSH(&said) = note;
            if (count++ < writer->shown)
                put_shared_note(writer, note);
        }
    }
    free(said.item);
    if (count > writer->shown && !writer->options->everything)
        kl_put(writer, "", kl_format(writer->arena, "%zu more with --all.", count - writer->shown));
}

/* Of the process with the highest peak, among those that have something to tell. */
static void put_overwritten(struct kl_writer *writer)
{
    struct kl_report *report = writer->report;
    const struct kl_summary *chosen = NULL;
    const char *text = NULL;
    for (const struct kl_summary *process = report->processes.item;
         process < report->processes.item + report->processes.count; process++) {
        if (!process->coverage.wrapped || (chosen && !(process->whole_run->peak_requested_bytes >
                                                       chosen->whole_run->peak_requested_bytes)))
            continue;
        const char *own = kl_overwritten_text(writer->arena, process->whole_run);
        chosen = own ? process : chosen;
        text = own ? own : text;
    }
    if (chosen)
        kl_put(writer, "Earlier",
               kl_format(writer->arena, "%s%s", kl_process_prefix(report, chosen), text));
}

static const struct kl_summary *process_of(const struct kl_report *report,
                                           const struct kl_device_summary *device)
{
    const struct kl_summary *process = report->processes.item;
    for (;; process++) {
        for (size_t index = 0; index < process->device_count; index++) {
            if (&process->device[index] == device)
                return process;
        }
    }
}

static void put_limits(struct kl_writer *writer, const struct kl_time_summary *time,
                       const struct kl_device_summary *device)
{
    const struct kl_text_options *options = writer->options;
    kl_put_gap(writer);
    if (time && writer->scored)
        kl_put_phases_briefly(writer, process_of(writer->report, device));
    if (time && writer->shown > 2)
        kl_put_computing_briefly(writer, device->compute);
    if (writer->shown > 1)
        kl_put_slowest_step(writer, time);
    if (device && writer->scored)
        kl_put_scorecard_briefly(writer, device);
    put_odd_ranks(writer);
    put_overwritten(writer);
    put_minor_findings(writer);
    if (writer->report->silenced.count)
        kl_put(writer, "Silenced", kl_silenced_text(writer->report));
    kl_put(writer, "Evidence", describe_processes(writer));
    put_unchecked(writer);
    put_notes(writer);
    put_left_out(writer);
    if (options->page)
        kl_put(writer, "Page", options->page);
}

/* A snapshot is opened to see what memory went on, even when no rule has anything to say. */
static const struct kl_evidence_table *first_table(const struct kl_report *report)
{
    const struct kl_summary *process = report->processes.item;
    const struct kl_gpu_breakdown *fullest = NULL;
    if (report->table || report->processes.count > 1 ||
        !kl_provides(&process->source, KL_FINAL_SEGMENTS))
        return report->table;
    for (size_t index = 0; index < process->device_count; index++) {
        const struct kl_gpu_breakdown *breakdown = process->device[index].memory.breakdown;
        if (breakdown &&
            (!fullest || breakdown->cache.reserved_bytes > fullest->cache.reserved_bytes))
            fullest = breakdown;
    }
    return fullest ? &fullest->table : NULL;
}

/* The one that the verdict is about, or else the least busy. */
static const struct kl_device_summary *first_device(const struct kl_report *report)
{
    const struct kl_finding *top = report->table ? report->findings.item : NULL;
    const struct kl_device_summary *chosen = NULL;
    for (size_t process = 0; process < report->processes.count; process++) {
        const struct kl_summary *summary = &report->processes.item[process];
        for (const struct kl_device_summary *device = summary->device;
             device < summary->device + summary->device_count; device++) {
            if (top && top->process == process && top->device == device->index)
                return device;
            if (!chosen || (device->time &&
                            (isnan(chosen->busy_share) || device->busy_share < chosen->busy_share)))
                chosen = device;
        }
    }
    return chosen;
}

static enum kl_tone tone_of(const struct kl_report *report)
{
    if (report->table)
        return report->findings.item->severity == KL_CRITICAL ? KL_ALARMS : KL_WARNS;
    return report->is_underused || report->ending ? KL_PLAIN : KL_GOOD;
}

/* A profile, or timeline mode, is asked for to see where the time went. */
static void put_first_screen(struct kl_writer *writer)
{
    const struct kl_report *report = writer->report;
    const struct kl_device_summary *device = first_device(report);
    bool is_about_time =
        !report->table || kl_metric_of(&report->findings.item->metrics, "gain_share");
    const struct kl_time_summary *time = device && is_about_time ? device->time : NULL;
    kl_terminal_headline(&writer->page, tone_of(report), report->verdict);
    kl_put_evidence_table(writer, first_table(writer->report), writer->shown);
    if (!report->table && time) {
        bool has_counters = device->kernels->withheld_share[KL_JUDGED] > 0;
        bool shows_time = report->is_underused || time->basis == KL_BASIS_EXACT;
        if (shows_time)
            kl_put_evidence_table(writer, &time->table, 0);
        if (has_counters)
            kl_put_limiters(writer, device->kernels, writer->shown);
        else if (shows_time)
            kl_put_top_kernels(writer, time, writer->shown);
    }
    put_actions(writer);
    put_limits(writer, time, device);
}

/* Gives up reasons, then rows and blank lines, and last the scorecard, until it fits with its last
 * line. */
static void fit_first_screen(struct kl_writer *writer)
{
    static const struct {
        size_t shown;
        bool spaced;
        bool terse;
    } layouts[] = {{3, true, false}, {3, false, false}, {3, true, true},  {2, true, true},
                   {3, false, true}, {2, false, true},  {1, false, true}, {1, false, true}};
    for (size_t index = 0; index < KL_COUNT(layouts); index++) {
        writer->shown = layouts[index].shown;
        writer->spaced = layouts[index].spaced;
        writer->terse = layouts[index].terse && !writer->options->everything;
        writer->scored = index + 1 < KL_COUNT(layouts);
        struct kl_writer trial = *writer;
        trial.page.out = NULL;
        put_first_screen(&trial);
        if (trial.page.lines < SCREEN_LINES || writer->options->everything)
            return;
    }
}

void kl_render_text(FILE *out, struct kl_report *report, const struct kl_text_options *options)
{
    struct kl_writer writer = {
        .page = kl_terminal_on(out, &report->arena),
        .report = report,
        .arena = &report->arena,
        .options = options,
    };
    if (report->kernel) {
        kl_put_chosen_kernels(&writer);
        return;
    }
    if (report->when.kind != KL_WHEN_IT_MATTERS && !options->everything) {
        kl_put_moment(&writer);
        return;
    }
    fit_first_screen(&writer);
    put_first_screen(&writer);
    if (!options->everything) {
        kl_put_next(&writer, options->page ? "report --all" : "report --html report.html");
        return;
    }
    kl_put_details(&writer);
}

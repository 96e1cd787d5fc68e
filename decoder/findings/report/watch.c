#include "decoder/findings/report/watch.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

/* Of one core, for everything that the command does. */
#define CPU_SHARE 0.03
#define MOST_CREDIT_NS (0.5 * KL_SECOND)
/* After this, a process that has made calls since its analysis may well be in another phase. */
#define PHASE_LIFE_NS (30.0 * KL_SECOND)
#define SILENT_NS (2.0 * KL_SECOND)

enum {
    MAX_WATCHED = 256 /* which also bounds the metrics' labels */
};

static double clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec * KL_SECOND + (double)now.tv_nsec;
}

static void drop_reports(struct kl_watcher *watcher)
{
    for (size_t index = 0; index < watcher->reports.count; index++) {
        kl_report_free(watcher->reports.item[index]);
        free(watcher->reports.item[index]);
    }
    watcher->reports.count = 0;
}

void kl_watcher_follow(struct kl_watcher *watcher, const struct kl_watch_target *targets,
                       size_t count)
{
    __typeof__(watcher->watched) before = watcher->watched;
    drop_reports(watcher);
    memset(&watcher->watched, 0, sizeof watcher->watched);
    watcher->left_out = count > MAX_WATCHED ? count - MAX_WATCHED : 0;
    for (size_t index = 0; index < count - watcher->left_out; index++) {
        struct kl_watched *watched = KL_PUSH(&watcher->watched);
        for (struct kl_watched *known = before.item;
             known < before.item + before.count && !watched->path; known++) {
            if (known->path && strcmp(known->path, targets[index].path) == 0) {
                *watched = *known;
                *known = (struct kl_watched){0};
            }
        }
        if (!watched->path)
            watched->path = strcpy(kl_new(strlen(targets[index].path) + 1, 1), targets[index].path);
        watched->run = targets[index].run;
    }
    for (size_t index = 0; index < before.count; index++) {
        kl_report_free(&before.item[index].analysis);
        free(before.item[index].path);
    }
    free(before.item);
}

/* A process that is stopped has no heartbeat either, so the time since that counts too. */
static void read_header(struct kl_watched *watched)
{
    struct kl_header header;
    if (watched->ending == KL_ENDED_EXIT)
        return;
    if (kl_trace_peek(watched->path, &header))
        watched->header = header;
    const struct kl_anchor *beat = kl_heartbeat(&watched->header);
    if (watched->header.stats.checksum == KL_CHECKSUM(&watched->header.stats))
        watched->stats = watched->header.stats;
    watched->ending = kl_ending_of(&watched->header);
    watched->quiet_ns = NAN;
    if (watched->ending == KL_STILL_RUNNING && watched->stats.active_ns &&
        watched->header.state == KL_FILE_RECORDING)
        watched->quiet_ns = fmax((double)beat->monotonic_ns - (double)watched->stats.active_ns, 0) +
                            fmax(clock_ns(CLOCK_REALTIME) - (double)beat->wall_ns - SILENT_NS, 0);
}

static bool has_changed(const struct kl_watched *watched)
{
    return !watched->analyzed_ns || watched->ending != watched->analyzed_ending ||
           watched->stats.active_ns != watched->analyzed_active_ns ||
           (watched->quiet_ns >= SILENT_NS && !watched->analyzed_silence) ||
           (watched->ending == KL_STILL_RUNNING && !watched->stats.active_ns);
}

/* One that has stopped may be what holds the rest up. */
static double urgency_of(const struct kl_watcher *watcher, const struct kl_watched *watched)
{
    bool has_stopped = watched->ending != KL_STILL_RUNNING || watched->quiet_ns >= SILENT_NS;
    if (!has_changed(watched) || watched->analyzed_ns == watcher->now_ns)
        return 0;
    return (watcher->now_ns - watched->analyzed_ns) * (has_stopped ? 1000 : 1);
}

static void charge_cpu_time(struct kl_watcher *watcher)
{
    double spent_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    watcher->credit_ns -= spent_ns - watcher->spent_ns;
    watcher->spent_ns = spent_ns;
}

static bool analyze_next(struct kl_watcher *watcher)
{
    struct kl_watched *next = NULL;
    for (size_t index = 0; index < watcher->watched.count; index++) {
        struct kl_watched *watched = &watcher->watched.item[index];
        if (urgency_of(watcher, watched) > (next ? urgency_of(watcher, next) : 0))
            next = watched;
    }
    if (!next)
        return false;
    kl_report_free(&next->analysis);
    watcher->symbols = watcher->symbols ? watcher->symbols : kl_symbol_cache_new();
    next->analysis = (struct kl_report){.when.kind = KL_WHEN_END,
                                        .window.is_latest = true,
                                        .keeps_to_one_thread = true,
                                        .symbols = watcher->symbols};
    next->analyzed_ns = watcher->now_ns;
    next->analyzed_active_ns = next->stats.active_ns;
    next->analyzed_ending = next->ending;
    next->analyzed_silence = next->quiet_ns >= SILENT_NS;
    kl_report_add(&next->analysis, next->path, NULL, NULL);
    charge_cpu_time(watcher);
    return true;
}

/* What an old analysis saw a process waiting for is long over, if it has done anything since. */
static void bring_up_to_date(struct kl_summary *process, const struct kl_watched *watched)
{
    bool has_moved = watched->stats.active_ns != watched->analyzed_active_ns;
    if (has_moved || watched->ending != watched->analyzed_ending) {
        process->end.ending = KL_STILL_RUNNING;
        process->end.wait = (struct kl_wait){0};
        process->end.quiet_ns = 0;
        process->end.last_step = process->steps.last = watched->stats.steps;
        process->as_rank.collective_count = 0;
        process->end.is_seen_whole = false;
    } else if (watched->quiet_ns > (double)process->end.quiet_ns) {
        process->end.quiet_ns = (int64_t)watched->quiet_ns;
    }
}

static void conclude_run(struct kl_watcher *watcher, struct kl_watched *first, size_t count)
{
    struct kl_report *report = kl_new(1, sizeof *report);
    report->silences = watcher->silences;
    *KL_PUSH(&watcher->reports) = report; /* NOLINT(bugprone-sizeof-expression): of pointers */
    for (struct kl_watched *watched = first; watched < first + count; watched++) {
        watched->report = kl_summary_of(watched) ? report : NULL;
        watched->place = report->processes.count;
        kl_report_join(report, &watched->analysis);
        if (watched->report)
            bring_up_to_date(&report->processes.item[watched->place], watched);
    }
    /* The ranks that have yet to be analyzed must not pass for missing. */
    report->spans_runs = report->processes.count < count || watcher->left_out;
    if (report->processes.count)
        kl_report_conclude(report);
}

void kl_watcher_refresh(struct kl_watcher *watcher, bool is_thorough)
{
    struct kl_watched *watched = watcher->watched.item;
    double now_ns = clock_ns(CLOCK_MONOTONIC);
    watcher->credit_ns =
        fmin(watcher->credit_ns + CPU_SHARE * (now_ns - watcher->now_ns), MOST_CREDIT_NS);
    watcher->credit_ns = watcher->now_ns > 0 ? watcher->credit_ns : MOST_CREDIT_NS;
    watcher->now_ns = now_ns;
    drop_reports(watcher);
    for (size_t index = 0; index < watcher->watched.count; index++)
        read_header(&watched[index]);
    charge_cpu_time(watcher);
    while ((is_thorough || watcher->credit_ns > 0) && analyze_next(watcher))
        continue;
    for (size_t first = 0, end = 0; first < watcher->watched.count; first = end) {
        while (end < watcher->watched.count && watched[end].run == watched[first].run)
            end++;
        conclude_run(watcher, &watched[first], end - first);
    }
}

void kl_watcher_free(struct kl_watcher *watcher)
{
    kl_watcher_follow(watcher, NULL, 0);
    free((void *)watcher->reports.item);
    kl_symbol_cache_free(watcher->symbols);
}

double kl_current_step_ns(const struct kl_watched *watched)
{
    const struct kl_summary *process = kl_summary_of(watched);
    if (watched->stats.step_ns && watched->ending == KL_STILL_RUNNING)
        return (double)watched->stats.step_ns;
    if (!process)
        return NAN;
    return isnan(process->steps.median_ns) ? process->steps.mean_ns : process->steps.median_ns;
}

enum kl_phase_kind kl_current_phase(const struct kl_watcher *watcher,
                                    const struct kl_watched *watched)
{
    const struct kl_summary *process = kl_summary_of(watched);
    bool is_stale = has_changed(watched) && watcher->now_ns - watched->analyzed_ns > PHASE_LIFE_NS;
    if (!process || !process->phases->count || watched->ending != KL_STILL_RUNNING || is_stale)
        return KL_PHASE_OTHER;
    enum kl_phase_kind kind = process->phases->item[process->phases->count - 1].kind;
    return kl_is_steps(kind) && watched->quiet_ns >= SILENT_NS ? KL_PHASE_OTHER : kind;
}

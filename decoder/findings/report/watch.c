#include "decoder/findings/report/watch.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "decoder/read/ring/ending.h"

/* Of one core, for everything that the command does. */
#define CPU_SHARE 0.03
#define MOST_CREDIT_NS (0.5 * KL_SECOND)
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

static void drop_reports(struct kl_lookout *lookout)
{
    for (size_t index = 0; index < lookout->reports.count; index++) {
        kl_report_free(lookout->reports.item[index]);
        free(lookout->reports.item[index]);
    }
    lookout->reports.count = 0;
}

void kl_lookout_follow(struct kl_lookout *lookout, const struct kl_sighting *sightings,
                       size_t count)
{
    __typeof__(lookout->watched) before = lookout->watched;
    drop_reports(lookout);
    memset(&lookout->watched, 0, sizeof lookout->watched);
    lookout->left_out = count > MAX_WATCHED ? count - MAX_WATCHED : 0;
    for (size_t index = 0; index < count - lookout->left_out; index++) {
        struct kl_watched *watched = KL_PUSH(&lookout->watched);
        for (struct kl_watched *known = before.item;
             known < before.item + before.count && !watched->path; known++) {
            if (known->path && strcmp(known->path, sightings[index].path) == 0) {
                *watched = *known;
                *known = (struct kl_watched){0};
            }
        }
        if (!watched->path)
            watched->path =
                strcpy(kl_new(strlen(sightings[index].path) + 1, 1), sightings[index].path);
        watched->run = sightings[index].run;
    }
    for (size_t index = 0; index < before.count; index++) {
        kl_report_free(&before.item[index].study);
        free(before.item[index].path);
    }
    free(before.item);
}

/* A process that is stopped has no heartbeat either, so the time since that counts too. */
static void glance(struct kl_watched *watched)
{
    struct kl_header header;
    if (watched->ending == KL_ENDED_EXIT)
        return;
    if (kl_trace_peek(watched->path, &header))
        watched->header = header;
    const struct kl_anchor *beat = kl_heartbeat(&watched->header);
    if (watched->header.vitals.checksum == KL_CHECKSUM(&watched->header.vitals))
        watched->vitals = watched->header.vitals;
    watched->ending = kl_ending_of(&watched->header);
    watched->quiet_ns = NAN;
    if (watched->ending == KL_STILL_RUNNING && watched->vitals.active_ns &&
        watched->header.state == KL_FILE_RECORDING)
        watched->quiet_ns =
            fmax((double)beat->monotonic_ns - (double)watched->vitals.active_ns, 0) +
            fmax(clock_ns(CLOCK_REALTIME) - (double)beat->wall_ns - SILENT_NS, 0);
}

static bool has_changed(const struct kl_watched *watched)
{
    return !watched->studied_ns || watched->ending != watched->studied_ending ||
           watched->vitals.active_ns != watched->studied_active_ns ||
           (watched->ending == KL_STILL_RUNNING && !watched->vitals.active_ns);
}

/* One that has stopped may be what holds the rest up. */
static double urgency_of(const struct kl_lookout *lookout, const struct kl_watched *watched)
{
    bool has_stopped = watched->ending != KL_STILL_RUNNING || watched->quiet_ns >= SILENT_NS;
    if (!has_changed(watched) || watched->studied_ns == lookout->now_ns)
        return 0;
    return (lookout->now_ns - watched->studied_ns) * (has_stopped ? 1000 : 1);
}

static void pay(struct kl_lookout *lookout)
{
    double spent_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    lookout->credit_ns -= spent_ns - lookout->spent_ns;
    lookout->spent_ns = spent_ns;
}

static bool study_next(struct kl_lookout *lookout)
{
    struct kl_watched *next = NULL;
    for (size_t index = 0; index < lookout->watched.count; index++) {
        struct kl_watched *watched = &lookout->watched.item[index];
        if (urgency_of(lookout, watched) > (next ? urgency_of(lookout, next) : 0))
            next = watched;
    }
    if (!next)
        return false;
    kl_report_free(&next->study);
    next->study = (struct kl_report){.when.kind = KL_WHEN_END, .window.is_latest = true};
    next->studied_ns = lookout->now_ns;
    next->studied_active_ns = next->vitals.active_ns;
    next->studied_ending = next->ending;
    kl_report_add(&next->study, next->path, NULL, NULL);
    pay(lookout);
    return true;
}

/* What an old study saw a process waiting for is long over, if it has done anything since. */
static void bring_up_to_date(struct kl_summary *process, const struct kl_watched *watched)
{
    bool has_moved = watched->vitals.active_ns != watched->studied_active_ns;
    if (has_moved || watched->ending != watched->studied_ending) {
        process->ending = KL_STILL_RUNNING;
        process->wait = (struct kl_wait){0};
        process->quiet_ns = 0;
        process->last_step = watched->vitals.steps;
    } else if (watched->quiet_ns > (double)process->quiet_ns) {
        process->quiet_ns = (int64_t)watched->quiet_ns;
    }
}

static void conclude_run(struct kl_lookout *lookout, struct kl_watched *first, size_t count)
{
    struct kl_report *report = kl_new(1, sizeof *report);
    *KL_PUSH(&lookout->reports) = report; /* NOLINT(bugprone-sizeof-expression): of pointers */
    for (struct kl_watched *watched = first; watched < first + count; watched++) {
        watched->report = kl_summary_of(watched) ? report : NULL;
        watched->place = report->processes.count;
        kl_report_join(report, &watched->study);
        if (watched->report)
            bring_up_to_date(&report->processes.item[watched->place], watched);
    }
    /* The ranks that have yet to be studied must not pass for missing. */
    report->spans_runs = report->processes.count < count || lookout->left_out;
    if (report->processes.count)
        kl_report_conclude(report);
}

void kl_lookout_refresh(struct kl_lookout *lookout, bool is_thorough)
{
    struct kl_watched *watched = lookout->watched.item;
    double now_ns = clock_ns(CLOCK_MONOTONIC);
    lookout->credit_ns =
        fmin(lookout->credit_ns + CPU_SHARE * (now_ns - lookout->now_ns), MOST_CREDIT_NS);
    lookout->credit_ns = lookout->now_ns > 0 ? lookout->credit_ns : MOST_CREDIT_NS;
    lookout->now_ns = now_ns;
    drop_reports(lookout);
    for (size_t index = 0; index < lookout->watched.count; index++)
        glance(&watched[index]);
    pay(lookout);
    while ((is_thorough || lookout->credit_ns > 0) && study_next(lookout))
        continue;
    for (size_t first = 0, end = 0; first < lookout->watched.count; first = end) {
        while (end < lookout->watched.count && watched[end].run == watched[first].run)
            end++;
        conclude_run(lookout, &watched[first], end - first);
    }
}

void kl_lookout_free(struct kl_lookout *lookout)
{
    kl_lookout_follow(lookout, NULL, 0);
    free((void *)lookout->reports.item);
}

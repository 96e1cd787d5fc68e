#include <math.h>

#include "decoder/findings/ranks/ranks.h"
#include "decoder/findings/wording.h"
#include "decoder/render/render.h"
#include "decoder/render/text/terminal.h"
#include "decoder/render/text/watch.h"

#define ROW "%-12s%-11s%9s%9s%7s%5s%9s%9s%9s%9s%11s"
#define NOTABLE_QUIET_NS (2.0 * KL_SECOND)

enum {
    MAX_FINDINGS = 4,
    FINDING_LINES = 4,
};

static const char *or_dash(struct kl_arena *arena, double value, struct kl_quantity quantity)
{
    return isnan(value) ? "-" : kl_keep(arena, quantity.text);
}

static const char *bytes_text(struct kl_arena *arena, bool is_known, double bytes)
{
    return or_dash(arena, is_known ? bytes : NAN, kl_bytes_clamped(bytes));
}

/* A long silence may be a hang in any phase, but for a server's wait for requests. */
static const char *state_of(struct kl_arena *arena, const struct kl_watched *watched,
                            enum kl_phase_kind phase)
{
    if (watched->quiet_ns >= NOTABLE_QUIET_NS && phase != KL_PHASE_IDLE)
        return kl_format(arena, watched->quiet_ns < 1000.0 * KL_SECOND ? "quiet %.0f s" : "quiet",
                         watched->quiet_ns / KL_SECOND);
    if (phase != KL_PHASE_OTHER)
        return kl_phase_names[phase];
    return watched->ending == KL_ENDED_EXIT
               ? "exited"
               : (watched->ending ? kl_ending_names[watched->ending] : "unknown");
}

/* The header counts only an optimizer's steps. Others are counted in the part that was analyzed. */
static const char *steps_text(struct kl_arena *arena, const struct kl_watched *watched)
{
    const struct kl_summary *process = kl_summary_of(watched);
    double steps = fmax((double)watched->stats.steps, process ? (double)process->steps.last : 0);
    if (steps > 0)
        return kl_keep(arena, kl_number(steps).text);
    if (!process || !process->steps.count)
        return "-";
    return kl_format(arena, "%s%s", kl_number((double)process->steps.count).text,
                     process->coverage.wrapped ? "+" : "");
}

static void put_process(struct kl_terminal *page, const struct kl_watcher *watcher,
                        const struct kl_watched *watched)
{
    struct kl_arena *arena = page->arena;
    const struct kl_identity *identity = &watched->header.identity;
    const struct kl_summary *process = kl_summary_of(watched);
    const struct kl_device_summary *device = process ? kl_main_device(process) : NULL;
    const struct kl_gpu_breakdown *breakdown = device ? device->memory.breakdown : NULL;
    struct kl_cache_breakdown cache = breakdown ? breakdown->cache : (struct kl_cache_breakdown){0};
    double useful = process ? process->phases->useful_share : NAN;
    double step_ns = kl_current_step_ns(watched);
    double busy = device ? device->busy_share : NAN;
    double age_ns = watched->analyzed_ns > 0 ? watcher->now_ns - watched->analyzed_ns : NAN;
    kl_terminal_line(
        page,
        kl_format(arena, ROW,
                  identity->rank >= 0 ? kl_format(arena, "rank %d", identity->rank)
                                      : kl_format(arena, "pid %u", identity->pid),
                  state_of(arena, watched, kl_current_phase(watcher, watched)),
                  steps_text(arena, watched), or_dash(arena, step_ns, kl_time(step_ns)),
                  or_dash(arena, useful, kl_percent(useful)),
                  or_dash(arena, busy, kl_percent(busy)),
                  bytes_text(arena, breakdown, (double)cache.live_bytes),
                  bytes_text(arena, breakdown && breakdown->has_segments,
                             (double)cache.inactive_split_bytes),
                  bytes_text(arena, breakdown, (double)cache.reserved_bytes),
                  bytes_text(arena, breakdown, breakdown ? breakdown->process_bytes : 0),
                  isnan(age_ns) ? "not yet" : kl_format(arena, "%.0f s ago", age_ns / KL_SECOND)));
}

/* Of the fullest GPU, in the part that was analyzed. */
static void put_roles(struct kl_terminal *page, const struct kl_watcher *watcher)
{
    const struct kl_memory_summary *fullest = NULL;
    uint64_t role_bytes[KL_MEMORY_ROLES] = {0};
    for (size_t index = 0; index < watcher->watched.count; index++)
        fullest = kl_fullest_memory(kl_summary_of(&watcher->watched.item[index]), fullest);
    for (unsigned role = 0; fullest && role < KL_MEMORY_ROLES; role++)
        role_bytes[role] = (uint64_t)fullest->peak_role_bytes[role];
    const char *text = kl_roles_text(page->arena, role_bytes, KL_MEMORY_ROLES);
    if (text)
        kl_terminal_paragraph(page, "At the peak", KL_TERMINAL_MARGIN, text);
}

/* Of the first process that has it, since a job's ranks do the same work. */
static void put_computing(struct kl_terminal *page, const struct kl_watcher *watcher)
{
    for (size_t index = 0; index < watcher->watched.count; index++) {
        const struct kl_summary *process = kl_summary_of(&watcher->watched.item[index]);
        const struct kl_device_summary *device = process ? kl_main_device(process) : NULL;
        if (device && kl_knows_computing(device->compute)) {
            kl_terminal_paragraph(page, "Computing", KL_TERMINAL_MARGIN,
                                  kl_computing_text(page->arena, device->compute));
            return;
        }
    }
}

static void put_finding(struct kl_terminal *page, struct kl_report *report,
                        const struct kl_finding *finding)
{
    static const char *const labels[] = {"Note", "Warning", "Critical"};
    kl_terminal_paragraph(
        page, labels[finding->severity], KL_TERMINAL_MARGIN,
        kl_format(page->arena, "%s%s", kl_finding_prefix(report, finding), finding->title));
}

/* Returns how many warnings and bad endings there are. */
static size_t put_findings(struct kl_terminal *page, struct kl_watcher *watcher, size_t most)
{
    size_t count = 0;
    for (size_t run = 0; run < watcher->reports.count; run++) {
        struct kl_report *report = watcher->reports.item[run];
        if (report->ending && count++ < most)
            put_finding(page, report, report->ending);
        for (size_t index = 0; index < report->findings.count; index++) {
            const struct kl_finding *finding = &report->findings.item[index];
            if (finding->severity >= KL_WARNING && count++ < most)
                put_finding(page, report, finding);
        }
        if (report->silenced.count && run < most)
            kl_terminal_paragraph(page, "Silenced", KL_TERMINAL_MARGIN, kl_silenced_text(report));
    }
    return count;
}

void kl_render_screen(FILE *out, struct kl_watcher *watcher, const char *where, unsigned lines)
{
    struct kl_arena arena = {0};
    struct kl_terminal page = kl_terminal_on(out, &arena);
    struct kl_terminal trial = {.arena = &arena};
    size_t count = watcher->watched.count;
    size_t running = 0;
    size_t analyzed = 0;
    for (size_t index = 0; index < count; index++) {
        running += watcher->watched.item[index].ending == KL_STILL_RUNNING;
        analyzed += watcher->watched.item[index].report != NULL;
    }
    size_t warnings = put_findings(&trial, watcher, MAX_FINDINGS);
    put_roles(&trial, watcher);
    put_computing(&trial, watcher);
    size_t room =
        lines > trial.lines + 2 * FINDING_LINES ? lines - trial.lines - 2 * FINDING_LINES : 1;
    kl_terminal_heading(&page,
                        count ? kl_format(&arena, "%zu of %zu process%s running in %s", running,
                                          count + watcher->left_out, count == 1 ? "" : "es", where)
                              : kl_format(&arena, "Waiting for a job to record in %s", where));
    if (count) {
        kl_terminal_line(&page, "");
        kl_terminal_heading(&page, kl_format(&arena, ROW, "Process", "State", "Steps", "Step",
                                             "Useful", "Busy", "Tensors", "Gaps", "Reserved",
                                             "Process", "Analyzed"));
    }
    for (size_t index = 0; index < count && index < room; index++)
        put_process(&page, watcher, &watcher->watched.item[index]);
    if (count + watcher->left_out > room)
        kl_terminal_line(&page,
                         kl_format(&arena, "and %zu more",
                                   count + watcher->left_out - (count < room ? count : room)));
    kl_terminal_line(&page, "");
    put_roles(&page, watcher);
    put_computing(&page, watcher);
    put_findings(&page, watcher, MAX_FINDINGS);
    if (analyzed && !warnings)
        kl_terminal_line(&page, analyzed < count ? "No warning in the processes analyzed so far."
                                                 : "No warning.");
    kl_arena_free(&arena);
}

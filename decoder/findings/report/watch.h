/* Running jobs, followed from outside at little cost.
 *
 * Each refresh reads every trace's header. An analysis reads a trace's latest part and runs the
 * rules. Analyses share a CPU budget, so that of a busy job may be minutes old; the header brings
 * its last activity up to date. */
#ifndef KL_FINDINGS_REPORT_WATCH_H
#define KL_FINDINGS_REPORT_WATCH_H

#include "decoder/findings/report/report.h"

/* An unknown figure is NAN. */
struct kl_watched {
    char *path;
    size_t run;
    struct kl_header header;
    struct kl_header_stats stats;
    enum kl_ending ending;
    double quiet_ns;

    struct kl_report analysis; /* has no process before the first */
    double analyzed_ns;        /* on the watcher's clock; 0 if never */
    uint64_t analyzed_active_ns;
    enum kl_ending analyzed_ending;
    bool analyzed_silence; /* only then does a trace show where the GPU has stopped */
    const struct kl_report
        *report; /* of its whole run, and its place there; NULL without an analysis */
    size_t place;
};

/* A zeroed one is ready for use. */
struct kl_watcher {
    KL_LIST(struct kl_watched) watched; /* those of one run are together */
    size_t left_out;
    KL_LIST(struct kl_report *) reports;
    struct kl_symbol_cache *symbols; /* made when first needed */
    struct kl_silences *silences;    /* may be NULL */
    double now_ns;
    double credit_ns;
    double spent_ns;
};

struct kl_watch_target {
    const char *path;
    size_t run;
};

/* What to follow from now on. What is known of those that stay is kept. */
void kl_watcher_follow(struct kl_watcher *watcher, const struct kl_watch_target *targets,
                       size_t count);

/* With `is_thorough`, the CPU budget is ignored. */
void kl_watcher_refresh(struct kl_watcher *watcher, bool is_thorough);
void kl_watcher_free(struct kl_watcher *watcher);

static inline const struct kl_summary *kl_summary_of(const struct kl_watched *watched)
{
    return watched->analysis.processes.count ? watched->analysis.processes.item : NULL;
}

/* From the header while the job runs, and else from its analysis. NAN if neither has steps. */
double kl_current_step_ns(const struct kl_watched *watched);

/* What a running process is doing. KL_PHASE_OTHER if that is unknown, or may be out of date. */
enum kl_phase_kind kl_current_phase(const struct kl_watcher *watcher,
                                    const struct kl_watched *watched);

#endif

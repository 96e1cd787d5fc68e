/* The report on some processes: their summaries, the ranked findings and one verdict. */
#ifndef KL_FINDINGS_REPORT_REPORT_H
#define KL_FINDINGS_REPORT_REPORT_H

#include "decoder/findings/ranks/ranks.h"
#include "decoder/findings/report/silence.h"
#include "decoder/model/loaded_trace.h"

struct kl_unread {
    const char *path;
    const char *error;
};

/* A zeroed one is ready for use. */
struct kl_report {
    struct kl_when when; /* these nine may be set before the first trace is added */
    uint64_t limit_bytes;
    struct kl_window window;
    bool spans_runs;           /* so its processes are not ranks of one job */
    bool is_whole_run;         /* and not some files of it */
    bool hides_minor_findings; /* they are only counted, so they may lack their advice and gain */
    bool keeps_to_one_thread;  /* for each trace */
    struct kl_symbol_cache *symbols; /* may be NULL, as may the next */
    struct kl_silences *silences;
    struct kl_arena arena;
    kl_processes processes;
    KL_LIST(struct kl_unread) unread;
    kl_findings findings;
    kl_findings silenced;
    struct kl_check check[KL_RULE_COUNT];

    const char *kernel; /* that the user asks about, or NULL */
    bool kernel_is_exact;

    struct kl_job_summary job;

    const char *verdict;
    const struct kl_finding *ending;       /* opens the verdict, and is no warning; or NULL */
    const struct kl_evidence_table *table; /* what backs the verdict; may be NULL */
    bool is_underused;                     /* there is no warning, yet the GPU is not well used */
};

/* Reads one trace and runs the rules. A file that cannot be read joins `unread`. */
void kl_report_add(struct kl_report *report, const char *path, kl_progress *progress,
                   void *context);

/* The same for many, on every core. `progress` may be called from any of them. */
void kl_report_add_all(struct kl_report *report, const char *const *paths, size_t count,
                       kl_progress *progress, void *context);

/* The same for a file that is open. Its texts must last as long as the report. */
void kl_report_analyze(struct kl_report *report, struct kl_loaded_trace *loaded, const char *path);

/* Copies what another report has, which is not concluded and keeps its texts. */
void kl_report_join(struct kl_report *report, const struct kl_report *part);

/* Those of just that name, or else all that have it in theirs. False if there is none. */
bool kl_choose_kernel(struct kl_report *report, const char *name);
bool kl_is_chosen(const struct kl_report *report, const struct kl_kernel_stats *stats);

void kl_report_conclude(struct kl_report *report);
/* What ended the job or holds it up, once the report is concluded; or NULL. */
const struct kl_finding *kl_ending_of_job(const struct kl_report *report);

/* "2 findings: unfused-kernels at train.py:12; ...", or NULL if none was. */
const char *kl_silenced_text(struct kl_report *report);

void kl_report_free(struct kl_report *report);

/* "Rank 3: " where there are several processes, else nothing. */

const char *kl_process_set_prefix(struct kl_report *report, struct kl_process_set set);
const char *kl_process_prefix(struct kl_report *report, const struct kl_summary *process);
const char *kl_finding_prefix(struct kl_report *report, const struct kl_finding *finding);

#endif

/* The report on some processes: their summaries, the ranked findings and one verdict. */
#ifndef KL_FINDINGS_REPORT_H
#define KL_FINDINGS_REPORT_H

#include "decoder/findings/summary.h"

struct kl_unread {
    const char *path;
    const char *error;
};

/* A zeroed one is ready for use. */
struct kl_report {
    struct kl_when when; /* these two may be set before the first trace is added */
    uint64_t limit_bytes;
    struct kl_arena arena;
    KL_LIST(struct kl_summary) processes;
    KL_LIST(struct kl_unread) unread;
    kl_findings findings;
    struct kl_check check[KL_RULE_COUNT];

    const char *kernel; /* that the user asks about, or NULL */
    bool kernel_is_exact;

    const char *verdict;
    const struct kl_exhibit *exhibit; /* what backs the verdict; may be NULL */
    bool is_hindered;                 /* there is no warning, yet the GPU is not well used */
};

/* Reads one trace and runs the rules. A file that cannot be read joins `unread`. */
void kl_report_add(struct kl_report *report, const char *path, kl_progress *progress,
                   void *context);

/* Those of just that name, or else all that have it in theirs. False if there is none. */
bool kl_choose_kernel(struct kl_report *report, const char *name);
bool kl_is_chosen(const struct kl_report *report, const struct kl_shape *shape);

void kl_report_conclude(struct kl_report *report);
void kl_report_free(struct kl_report *report);

/* "Rank 3: " where there are several processes, else nothing. */
const char *kl_process_prefix(struct kl_report *report, const struct kl_summary *process);

#endif

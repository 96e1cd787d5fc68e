/* A job's ranks, for the rules that compare them. Such a rule reads the summaries of a whole
 * report.
 */
#ifndef KL_FINDINGS_RANKS_RANKS_H
#define KL_FINDINGS_RANKS_RANKS_H

#include "decoder/findings/report/report.h"

/* Indices into a report's processes, in its arena. */
struct kl_process_set {
    size_t *item;
    size_t count;
};

struct kl_ranks {
    struct kl_report *report;
    const char *rule;
    struct kl_process_set members; /* each rank's busiest process, by rank */
};

/* Also sets the report's job, and its missing ranks. */
struct kl_ranks kl_ranks_of(struct kl_report *report);

static inline const struct kl_summary *kl_member(const struct kl_ranks *ranks, size_t index)
{
    return &ranks->report->processes.item[ranks->members.item[index]];
}

/* Empty, with room for every process. */
struct kl_process_set kl_new_process_set(struct kl_report *report);

/* "ranks 1-3, 7", "all 8 ranks" or "process 4242"; with a capital if it `opens` a sentence. */
const char *kl_process_set_text(struct kl_report *report, struct kl_process_set set, bool opens);

/* The upper one of an even count. It reorders the values. NAN if there are none. */
double kl_median(double *values, size_t count);

/* The device on which a process does most; NULL if it has none. */
const struct kl_device_summary *kl_main_device(const struct kl_summary *process);

/* About those processes, and good until the next is added. */
struct kl_finding *kl_add_rank_finding(const struct kl_ranks *ranks, enum kl_severity severity,
                                       struct kl_process_set set, const char *cause);

/* Leaves one finding for each that several processes share. They must be sorted. */
void kl_merge_findings(struct kl_report *report);

#endif

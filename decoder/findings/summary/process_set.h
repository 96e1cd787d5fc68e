/* The processes of a report, and how a sentence names some of them. */
#ifndef KL_FINDINGS_SUMMARY_PROCESS_SET_H
#define KL_FINDINGS_SUMMARY_PROCESS_SET_H

#include "decoder/findings/summary/summary.h"

typedef KL_LIST(struct kl_summary) kl_processes;

/* Indices into those. */
struct kl_process_set {
    size_t *item;
    size_t count;
};

/* Empty, with room for every process. */
struct kl_process_set kl_new_process_set(struct kl_arena *arena, const kl_processes *processes);

/* "ranks 1-3, 7", "all 8 ranks" or "process 4242"; with a capital if it `opens` a sentence. */
const char *kl_process_set_text(struct kl_arena *arena, const kl_processes *processes,
                                struct kl_process_set set, bool opens);

/* "1-3, 7", from numbers in order. */
const char *kl_spans_text(struct kl_arena *arena, const double *numbers, size_t count);

/* The upper one of an even count. It sorts the values. NAN if there are none. */
double kl_median(double *values, size_t count);

/* The GPU on which a process launches most; NULL if it has none. */
const struct kl_device_summary *kl_main_device(const struct kl_summary *process);

#endif

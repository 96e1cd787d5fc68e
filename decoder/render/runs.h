/* The runs that a folder holds, for a report to name those that it leaves out. */
#ifndef KL_RENDER_RUNS_H
#define KL_RENDER_RUNS_H

#include <stdbool.h>
#include <stdint.h>

#include "decoder/base/memory.h"

struct kl_listed_run {
    const char *folder;
    size_t number;   /* from 1, oldest first */
    const char *job; /* NULL if it has no name */
    size_t processes;
    uint64_t start_ns; /* wall clock */
    bool is_chosen;
};

typedef KL_LIST(struct kl_listed_run) kl_runs;

/* "2 (job 5512, 8 processes, 2026-03-01 12:00 UTC)". */
const char *kl_run_text(struct kl_arena *arena, const struct kl_listed_run *run);

#endif

/* Which trace files a command is about, and which part of them. */
#ifndef KL_CLI_TRACES_H
#define KL_CLI_TRACES_H

#include "decoder/read/window.h"
#include "decoder/render/runs.h"

struct kl_trace_file {
    const char *path;
    bool has_header;
    bool is_regular;
    uint64_t id;      /* the same in a copy */
    uint64_t command; /* the same for the processes of one; 0 if unknown */
    uint32_t run_pid;
    int rank;
    struct kl_job job;
    uint64_t start_ns; /* wall clock */
    uint64_t end_ns;
    size_t run; /* an index, once its folder's files are grouped */
};

/* A zeroed one is empty. */
struct kl_traces {
    const char *wanted_run; /* a number, a job's name or "all"; NULL for the newest */
    struct kl_window window;
    bool descends; /* into folders within folders */

    struct kl_arena arena;
    KL_LIST(struct kl_trace_file) files; /* a folder's are oldest first */
    kl_runs runs;                        /* of every folder given */
    const char *typed;                   /* the options and paths, for the next command */
};

#define KL_ALL_RUNS "all"

/* Rows for the table of options of a command that reads traces, and their lines for its help. */
// clang-format off
#define KL_CHOICE_OPTIONS {"run", required_argument, NULL, 'R'}, \
    {"steps", required_argument, NULL, 'S'}, {"from", required_argument, NULL, 'F'}, \
    {"to", required_argument, NULL, 'T'}, {"symbols", required_argument, NULL, 'Y'}
// clang-format on
#define KL_RUN_HELP                                                                           \
    "  --symbols FOLDER     where to find the job's C and C++ binaries, if they have moved\n" \
    "  --run RUN            of a folder's runs: a number, a job's name, or all\n"
#define KL_WINDOW_HELP                                                                     \
    "  --steps A-B          only those optimizer steps; either end may be left out\n"      \
    "  --from TIME          only from then, such as 90s or 2.5min since recording began\n" \
    "  --to TIME            only until then\n"

/* Takes one of those, and passes over any other. False, after complaining, on a mistake. */
bool kl_traces_choose(struct kl_traces *traces, int option, const char *value);

/* KERNALIN_DIR, or its default. */
const char *kl_trace_folder(void);

bool kl_is_folder(const char *path);

void kl_traces_add(struct kl_traces *traces, const char *path);
void kl_traces_sort(struct kl_traces *traces, size_t first); /* from there on, oldest first */

/* Adds a folder's traces, quietly. False, with errno set, if it cannot be listed. */
bool kl_traces_list(struct kl_traces *traces, const char *folder);

/* Files, and of each folder the wanted run; with no path, the trace folder. Says on stderr what is
 * wrong. */
void kl_traces_find(struct kl_traces *traces, int count, char **paths);

void kl_traces_free(struct kl_traces *traces);

#endif

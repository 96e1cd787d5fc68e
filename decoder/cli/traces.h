/* Which trace files a command is about. */
#ifndef KL_CLI_TRACES_H
#define KL_CLI_TRACES_H

#include <stdbool.h>
#include <stdint.h>

#include "decoder/base/memory.h"

struct kl_trace_file {
    const char *path;
    uint64_t run; /* the same for the processes of one command; 0 if unknown */
    uint32_t run_pid;
    uint64_t start_ns; /* wall clock */
    uint64_t end_ns;
};

/* A zeroed one is empty. */
struct kl_traces {
    struct kl_arena arena;
    KL_LIST(struct kl_trace_file) files; /* a folder's are oldest first */
    size_t older_count;                  /* left out as belonging to earlier runs */
};

/* KERNALIN_DIR, or its default. */
const char *kl_trace_folder(void);

bool kl_is_folder(const char *path);

/* Adds a folder's traces, quietly. False, with errno set, if it cannot be listed. */
bool kl_traces_list(struct kl_traces *traces, const char *folder);

/* Files and folders; with none, the newest run in the trace folder. Says on stderr what is wrong.
 */
void kl_traces_find(struct kl_traces *traces, int count, char **paths);

void kl_traces_free(struct kl_traces *traces);

#endif

/* Reporting, for `report`, for `diff` and for the end of `run`. */
#ifndef KL_CLI_REPORT_H
#define KL_CLI_REPORT_H

#include "decoder/cli/traces.h"
#include "decoder/render/render.h"

struct kl_report_request {
    bool as_json;
    bool everything;
    const char *page; /* where to write HTML too; may be NULL, as may the kernel */
    const char *kernel;
    struct kl_when when;
    uint64_t limit_bytes;
    bool has_gate;
    enum kl_severity gate;
};

/* Reads the traces into a report, and complains of those that it cannot. False if that is all. */
bool kl_read_report(struct kl_report *report, struct kl_traces *traces);

/* Returns the exit status. */
int kl_print_report(FILE *out, struct kl_traces *traces, const struct kl_report_request *request);

/* Quietly false for any other word. */
bool kl_read_severity(const char *text, enum kl_severity *severity);

#endif

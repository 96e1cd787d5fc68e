/* Reporting, for `report` and for the end of `run`. */
#ifndef KL_CLI_REPORT_H
#define KL_CLI_REPORT_H

#include "decoder/cli/traces.h"
#include "decoder/render/render.h"

struct kl_report_request {
    const struct kl_text_options *text; /* JSON if NULL */
    struct kl_when when;
    uint64_t limit_bytes;
    const char *kernel; /* may be NULL */
};

/* False if no file could be read, or none has the moment or the kernel asked for. */
bool kl_print_report(FILE *out, const struct kl_traces *traces, struct kl_report_request request);

#endif

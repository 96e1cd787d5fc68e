/* Reporting, for `report` and for the end of `run`. */
#ifndef KL_CLI_REPORT_H
#define KL_CLI_REPORT_H

#include "decoder/cli/traces.h"
#include "decoder/render/render.h"

/* JSON if `text` is NULL. False if no file could be read. */
bool kl_print_report(FILE *out, const struct kl_traces *traces, const struct kl_text_options *text);

#endif

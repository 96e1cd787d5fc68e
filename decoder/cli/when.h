/* The moments that options name. Each function complains, and is false, if it cannot be had. */
#ifndef KL_CLI_WHEN_H
#define KL_CLI_WHEN_H

#include "decoder/findings/report/report.h"

bool kl_read_when(const char *text, struct kl_when *when);

bool kl_read_time(const char *option, const char *text, int64_t *ns);
bool kl_read_steps(const char *text, struct kl_window *window);

/* Whether any device of the report has its moment. */
bool kl_has_moment(const struct kl_report *report);

#endif

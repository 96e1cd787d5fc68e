/* A report's first line: how the job ended, and its worst problem or that it has none. */
#ifndef KL_FINDINGS_REPORT_VERDICT_H
#define KL_FINDINGS_REPORT_VERDICT_H

#include "decoder/findings/report/report.h"

/* Once the findings are sorted and merged. */
void kl_give_verdict(struct kl_report *report);

#endif

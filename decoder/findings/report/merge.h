/* Leaves one finding for each that several processes share. */
#ifndef KL_FINDINGS_REPORT_MERGE_H
#define KL_FINDINGS_REPORT_MERGE_H

#include "decoder/findings/report/report.h"

/* The findings must be sorted. */
void kl_merge_findings(struct kl_report *report);

#endif

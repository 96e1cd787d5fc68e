/* allocation-churn for a file that has the allocator's events and no calls, and so no times. */
#ifndef KL_FINDINGS_TIME_SEGMENT_CHURN_H
#define KL_FINDINGS_TIME_SEGMENT_CHURN_H

#include "decoder/findings/rule.h"

struct kl_check kl_check_segment_churn(const struct kl_rule_input *input);

#endif

/* What allocation-churn says of each cause. */
#ifndef KL_FINDINGS_TIME_CHURN_WORDING_H
#define KL_FINDINGS_TIME_CHURN_WORDING_H

#include "decoder/model/memory/driver_churn.h"

struct kl_churn_wording {
    const char *cause;
    const char *happening; /* follows the line */
    const char *fix;       /* goes before the line */
    const char *fix_rest;
};

extern const struct kl_churn_wording kl_churn_wordings[KL_CHURN_CAUSES];

#endif

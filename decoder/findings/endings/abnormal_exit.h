/* A non-zero exit or a kill that no rule explains. It opens the verdict. It has a finding's form
 * but is none, since jobs are often stopped on purpose, and so no gate fails on it. */
#ifndef KL_FINDINGS_ENDINGS_ABNORMAL_EXIT_H
#define KL_FINDINGS_ENDINGS_ABNORMAL_EXIT_H

#include "decoder/findings/ranks/ranks.h"

/* After the rules. A job's processes end together, so there is one for all; or NULL. */
const struct kl_finding *kl_abnormal_exit_of(const struct kl_ranks *job);

#endif

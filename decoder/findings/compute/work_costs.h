/* Joins the operators' calls that windows saw to the launches of the whole run. */
#ifndef KL_FINDINGS_COMPUTE_WORK_COSTS_H
#define KL_FINDINGS_COMPUTE_WORK_COSTS_H

#include "decoder/findings/compute/work.h"

/* Fills in all that follows each work's time. */
void kl_add_work_costs(const struct kl_rule_input *input, struct kl_work_list *list);

#endif

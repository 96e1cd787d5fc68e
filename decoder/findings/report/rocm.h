/* The rules speak of CUDA, and of recording the job. Neither fits a file from an AMD GPU. */
#ifndef KL_FINDINGS_REPORT_ROCM_H
#define KL_FINDINGS_REPORT_ROCM_H

#include "decoder/findings/rule.h"

/* Rewords a rule's result, and its findings from `first_finding` on. */
void kl_reword_for_rocm(const struct kl_rule_input *input, struct kl_check *check,
                        size_t first_finding);

#endif

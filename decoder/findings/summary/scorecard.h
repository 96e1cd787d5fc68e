/* The seven ways in which a GPU's memory is wasted, each as one number for a device. */
#ifndef KL_FINDINGS_SUMMARY_SCORECARD_H
#define KL_FINDINGS_SUMMARY_SCORECARD_H

#include "decoder/findings/rule.h"

enum {
    KL_SCORES = 7
};

struct kl_score {
    const char *rule;
    const char *label;
    const char *metric;
    double value;       /* NAN if there is none */
    const char *text;   /* NULL if it is unavailable */
    const char *reason; /* and then, the way to get it */
    enum kl_status status;
};

/* `checks` are this device's, in the order of the rules. */
void kl_score_device(const struct kl_rule_input *input, const struct kl_check *checks,
                     struct kl_score scores[KL_SCORES]);

#endif

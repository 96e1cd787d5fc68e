/* What the rules about a busy GPU share. Each adds up what one change would save of some work. */
#ifndef KL_FINDINGS_COMPUTE_COMPUTE_RULE_H
#define KL_FINDINGS_COMPUTE_COMPUTE_RULE_H

#include <math.h>

#include "decoder/findings/compute/split.h"
#include "decoder/findings/time/time_rule.h"

/* Of a GPU's peaks: what cuBLAS gets on large aligned matmuls, and what a streaming kernel gets. */
#define KL_REACHABLE_FLOPS_SHARE 0.7
#define KL_REACHABLE_BYTES_SHARE 0.8

struct kl_saved_work {
    struct kl_work *work;
    double ns;
};

/* A zeroed one is empty. */
struct kl_saving {
    KL_LIST(struct kl_saved_work) works;
    double ns; /* that those take */
    double saved_ns;
    double saved_launches;
    double saved_idle_ns;          /* beside the kernels' time */
    bool is_minor;                 /* never a warning */
    const struct kl_work *largest; /* with most to save */
    double largest_ns;
};

/* `left` is the part of the work's time that the change leaves, and of its launches too unless
 * `keeps_launches`. */
void kl_save(struct kl_saving *saving, struct kl_work *work, double left, bool keeps_launches);

/* Moves all of `from` into `into`. */
void kl_join_savings(struct kl_saving *into, struct kl_saving *from);

/* Of the loop's time. Where the CPU would then hold the GPU up, it is less than the kernels'. */
double kl_gain_of(const struct kl_rule_input *input, const struct kl_saving *saving);

/* The words of a finding. Each text may be NULL but the first three. */
struct kl_compute_wording {
    const char *cause;
    const char *title;
    const char *fix;
    const char *numerics; /* a sentence on how the fix changes them */
};

/* Adds a finding with its gain, lines and table, unless there is too little to save; then it
 * returns NULL. Either way the saving is emptied. */
struct kl_finding *kl_add_compute_finding(const struct kl_rule_input *input,
                                          struct kl_saving *saving,
                                          struct kl_compute_wording wording);

/* Both are of the line with most to save. */
uint32_t kl_stack_of_saving(const struct kl_rule_input *input, const struct kl_saving *saving);
const char *kl_line_of_saving(const struct kl_rule_input *input, const struct kl_saving *saving);

/* "31% of the time". */
const char *kl_saving_time_text(const struct kl_rule_input *input, const struct kl_saving *saving);

/* The stack that launched the work, or for a backward node's own work, that of its forward pass. */
uint32_t kl_forward_stack_of(const struct kl_names *names, uint32_t stack);

/* Found if this rule has added a finding; else clean, if the kernels were timed and are known. */
struct kl_check kl_compute_check(const struct kl_rule_input *input);

#endif

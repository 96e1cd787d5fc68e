/* Finds the formulas that a job writes out in several memory-bound kernels. */
#ifndef KL_FINDINGS_COMPUTE_CHAINS_H
#define KL_FINDINGS_COMPUTE_CHAINS_H

#include "decoder/findings/compute/functions.h"

/* Some lines of one function, from all the stacks that call it. */
struct kl_chain {
    uint64_t key;
    struct kl_saving saving; /* by fusing it */
    enum kl_meaning fix;
    const struct kl_framework_row *own_fix; /* may be NULL */
    double kernels;                         /* of one call's forward pass */
    unsigned unlike_kernels;                /* of the full-sized ones, with a loop's counted once */
};

/* These add to a table of kl_chain. The first takes its work out of `works`, and the second may
 * move work to the lines that call it. */
void kl_find_written_out_attention(const struct kl_rule_input *input, kl_placed_works *works,
                                   struct kl_table *chains);
void kl_find_elementwise_chains(const struct kl_rule_input *input, kl_placed_works *works,
                                struct kl_table *chains);

#endif

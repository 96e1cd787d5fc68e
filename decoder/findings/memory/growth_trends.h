/* Which lines hold more and more memory, steadily and up to the end. */
#ifndef KL_FINDINGS_MEMORY_GROWTH_TRENDS_H
#define KL_FINDINGS_MEMORY_GROWTH_TRENDS_H

#include "decoder/findings/rule.h"

enum {
    KL_LEAST_BLOCKS_WITHOUT_STEPS = 8,
};

struct kl_trend {
    struct kl_site site;
    uint32_t stack; /* the one that gained most of late */
    bool is_foreign;
    double grown_bytes;
    double grown_blocks;
    double held_bytes;
    double stack_blocks; /* the most that any one of its stacks holds */
    double ns;
    double steps; /* NAN if the growth is not over steps */
    /* Without steps: what else the job did meanwhile, and how much in the quietest quarter. */
    struct kl_activity activity;
    struct kl_activity quietest;
    double transient_growth_bytes; /* by how much more the temporaries came to */
};

typedef KL_LIST(struct kl_trend) kl_trends;

enum {
    KL_LEAST_SPANS = 6 /* the first is warm-up, and four rises make a trend */
};

/* Each adds to the list, but no line twice. */

/* From the floors of the spans. */
void kl_trends_in_window(const struct kl_rule_input *input, kl_trends *trends);

/* From when the blocks that outlast a wrapped window were made. */
void kl_trends_before_window(const struct kl_rule_input *input, kl_trends *trends);

/* Likewise, between the last step and a failure long after it. */
void kl_trends_after_steps(const struct kl_rule_input *input, const struct kl_moment *failure,
                           kl_trends *trends);

#endif

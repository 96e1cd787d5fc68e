/* Sorts a GPU's work by the function of the job's or of a library's that asked for it. Backward
 * work counts for the line of its forward pass. */
#ifndef KL_FINDINGS_COMPUTE_FUNCTIONS_H
#define KL_FINDINGS_COMPUTE_FUNCTIONS_H

#include "decoder/findings/compute/compute_rule.h"

/* A line of one function, as called from one stack. */
struct kl_function_line {
    uint32_t frame; /* 0 if there is none */
    uint32_t line;
    uint64_t call;    /* the same for each line of that function from that stack */
    uint64_t source;  /* the same from any stack */
    bool is_in_layer; /* the work is one of PyTorch's own layers, which the line only calls */
};

/* The innermost line of the stack that is not PyTorch's own; and the next one outwards. */
struct kl_function_line kl_function_line_of(const struct kl_rule_input *input, uint32_t stack);
struct kl_function_line kl_calling_line(const struct kl_rule_input *input,
                                        struct kl_function_line line);

/* A few lines, each once. It is bounded, since each is then compared with all the work. */
struct kl_line_set {
    size_t count;
    struct kl_function_line item[64];
};

void kl_add_to_line_set(struct kl_line_set *set, struct kl_function_line line);

struct kl_placed_work {
    struct kl_work *work;
    uint32_t stack;
    bool is_backward;
    struct kl_function_line line;
};

typedef KL_LIST(struct kl_placed_work) kl_placed_works;

/* Those that have such a line. The caller frees the items. */
kl_placed_works kl_place_work(const struct kl_rule_input *input);

#define KL_EACH_PLACED(works, name) \
    for (struct kl_placed_work *name = (works)->item; name < (works)->item + (works)->count; name++)

/* The line of that call of a function from which the work came, however deep; or 0. */
uint32_t kl_line_within(const struct kl_rule_input *input, const struct kl_placed_work *placed,
                        uint64_t call);

#endif

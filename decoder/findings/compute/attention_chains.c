/* Attention that is written out has a softmax between two batched matmuls, in one function. */
#include "decoder/findings/compute/chains.h"

#include <stdlib.h>

struct span {
    uint64_t call;
    uint32_t first_line;
    uint32_t last_line;
};

/* Without shapes, only a backward node shows that a matmul is batched. */
static bool is_batched(const struct kl_rule_input *input, const struct kl_placed_work *placed)
{
    const struct kl_work *work = placed->work;
    if (work->kind != KL_MATMUL_WORK)
        return false;
    return work->call
               ? work->cost.is_batched
               : placed->is_backward && kl_stack_means(&input->trace->names, kl_stack_of_work(work),
                                                       KL_BATCHED_MATMUL_NODE);
}

/* From the nearest batched matmul before the softmax to the nearest after it. A line of 0 means
 * that there is none. */
static struct span span_around(const struct kl_rule_input *input, const kl_placed_works *works,
                               struct kl_function_line softmax)
{
    struct span span = {.call = softmax.call};
    double forward_runs = 0;
    double matmul_runs = 0;
    KL_EACH_PLACED (works, placed) {
        uint32_t line = placed->line.line;
        if (placed->line.call != softmax.call)
            continue;
        if (line == softmax.line && !placed->is_backward) {
            forward_runs += placed->work->kind == KL_SOFTMAX_WORK ? placed->work->runs : 0;
            matmul_runs += placed->work->kind == KL_MATMUL_WORK ? placed->work->runs : 0;
        }
        if (!is_batched(input, placed))
            continue;
        if (line < softmax.line && line > span.first_line)
            span.first_line = line;
        if (line >= softmax.line && (!span.last_line || line < span.last_line))
            span.last_line = line;
    }
    if (span.last_line == softmax.line && matmul_runs > 1.5 * forward_runs)
        span.first_line = softmax.line;
    return span;
}

/* A fused kernel takes about as long as the two matmuls alone did. A layer that shares their line,
 * such as the projection of the result, stays. */
static void take_span(const struct kl_rule_input *input, kl_placed_works *works, struct span span,
                      struct kl_chain *chain)
{
    size_t kept = 0;
    chain->fix = KL_HAND_WRITTEN_ATTENTION;
    KL_EACH_PLACED (works, placed) {
        struct kl_work *work = placed->work;
        uint32_t line = kl_line_within(input, placed, span.call);
        if (line < span.first_line || line > span.last_line || kl_multiplies(work)) {
            works->item[kept++] = *placed;
            continue;
        }
        kl_save(&chain->saving, work, 0, false);
        if (!chain->own_fix)
            chain->own_fix = kl_kernel_means(work->signature, KL_MATH_ATTENTION);
    }
    works->count = kept;
}

void kl_find_written_out_attention(const struct kl_rule_input *input, kl_placed_works *works,
                                   struct kl_table *chains)
{
    struct kl_line_set softmax = {0};
    KL_EACH_PLACED (works, placed) {
        if (placed->work->kind == KL_SOFTMAX_WORK &&
            !kl_kernel_means(placed->work->signature, KL_LOG_SOFTMAX))
            kl_add_to_line_set(&softmax, placed->line);
    }
    for (size_t index = 0; index < softmax.count; index++) {
        struct span span = span_around(input, works, softmax.item[index]);
        if (span.first_line && span.last_line)
            take_span(input, works, span, kl_table_get(chains, softmax.item[index].source));
    }
}

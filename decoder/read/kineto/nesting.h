/* Works out from how a profile's spans nest what the recorder would have seen: each call's stack,
 * the ranges, and the steps. */
#ifndef KL_READ_KINETO_NESTING_H
#define KL_READ_KINETO_NESTING_H

#include "decoder/read/kineto/spans.h"

/* Edges at the same time are in this order. */
enum kl_span_edge_kind {
    KL_CALL_RETURNS,
    KL_RANGE_ENDS,
    KL_STEP_ENDS,
    KL_BACKWARD_BEGINS,
    KL_RANGE_BEGINS,
    KL_GPU_SPAN_BEGINS,
};

struct kl_span_edge {
    int64_t ns;
    uint32_t index; /* of its CPU span or GPU span */
    uint8_t kind;
    uint8_t depth; /* of a range */
};

typedef KL_LIST(struct kl_span_edge) kl_span_edges;

/* Sorts the spans, and gives calls and ranges their stacks. The edges that it adds are not
 * sorted. */
void kl_unnest(struct kl_kineto *kineto, kl_span_edges *span_edges);

#endif

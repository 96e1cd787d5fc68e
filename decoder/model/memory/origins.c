#include "decoder/model/memory/origins.h"

#include <stdlib.h>

/* In a file with no backward marks, autograd's thread is known by its lack of Python frames. */
struct kl_origins *kl_origins_new(const struct kl_trace *trace, const struct kl_products *products)
{
    const struct kl_names *names = &trace->names;
    struct kl_origins *origins = kl_new(1, sizeof *origins);
    bool has_frames = false;
    *origins = (struct kl_origins){names, products, kl_has(trace, KL_DRIVER_CALLS),
                                   kl_new(names->capacity + 1, sizeof *origins->by_stack)};
    for (size_t id = 0; id < names->capacity; id++) {
        const struct kl_name *node = kl_name(names, id, KL_NAME_BACKWARD_NODE);
        has_frames |= kl_name(names, id, KL_NAME_PYTHON_FRAME) != NULL;
        if (node)
            origins->by_stack[node->frame.line].has_backward = true;
    }
    origins->by_stack[0] = (struct kl_origin){
        has_frames && !origins->marks_backward ? KL_IN_BACKWARD_PASS : KL_OUTSIDE_PASSES,
        .is_known = true};
    return origins;
}

void kl_origins_free(struct kl_origins *origins)
{
    free(origins->by_stack);
    free(origins);
}

static enum kl_part_of_step part_within(enum kl_part_of_step outer, const struct kl_name *frame,
                                        const char *file, const char *function)
{
    if (frame->kind == KL_NAME_BACKWARD_NODE || kl_frame_means(file, function, KL_IN_BACKWARD))
        return KL_IN_BACKWARD_PASS;
    if (!frame->frame.caller && kl_frame_means(file, function, KL_CALLED_BY_BACKWARD))
        outer = KL_IN_BACKWARD_PASS;
    if (kl_is_in_backward(outer))
        return kl_frame_means(file, function, KL_RECOMPUTING) ? KL_IN_RECOMPUTATION : outer;
    if (kl_frame_means(file, function, KL_OPTIMIZER))
        return KL_IN_OPTIMIZER;
    if (kl_frame_means(file, function, KL_FORWARD_PASS))
        return KL_IN_FORWARD_PASS;
    if (outer == KL_IN_OPTIMIZER)
        return kl_frame_means(file, function, KL_OPTIMIZER_CLOSURE) ? KL_OUTSIDE_PASSES : outer;
    return kl_frame_means(file, function, KL_COMPILED_CODE) ? KL_IN_FORWARD_PASS : outer;
}

/* A model may load its weights, or try a forward pass while it is built. */
static enum kl_purpose purpose_within(enum kl_purpose outer, const char *file, const char *function)
{
    if (kl_frame_means(file, function, KL_MAKES_OPTIMIZER_STATE))
        return KL_FOR_OPTIMIZER_STATE;
    if (kl_frame_means(file, function, KL_FORWARD_PASS))
        return KL_FOR_COMPUTING;
    if (outer != KL_FOR_COMPUTING)
        return outer;
    if (kl_frame_means(file, function, KL_MAKES_PARAMETERS))
        return KL_FOR_PARAMETERS;
    if (kl_frame_means(file, function, KL_MAKES_BUCKETS))
        return KL_FOR_BUCKETS;
    return kl_frame_means(file, function, KL_LOADS_CHECKPOINT) ? KL_FOR_CHECKPOINT : outer;
}

/* A custom autograd function makes its node first, and then allocates from deeper frames. */
static struct kl_origin origin_within(const struct kl_origins *origins, struct kl_origin origin,
                                      uint32_t stack)
{
    const struct kl_name *frame = kl_frame(origins->names, stack);
    const char *file = kl_string(origins->names, frame->frame.file);
    const char *function = kl_string(origins->names, frame->frame.function);
    bool has_backward = origins->by_stack[stack].has_backward;
    bool wraps_function = kl_frame_means(file, function, KL_CALLED_BY_BACKWARD);
    origin.is_known = true;
    origin.part = part_within(origin.part, frame, file, function);
    origin.purpose = purpose_within(origin.purpose, file, function);
    origin.has_backward = has_backward || (origin.has_backward && origin.is_in_function);
    origin.builds_graph = has_backward || kl_makes_node(origins->products, stack) ||
                          (origin.builds_graph && origin.is_in_function);
    origin.is_in_function |= wraps_function && origin.builds_graph;
    origin.moves_weights |= kl_frame_means(file, function, KL_MOVES_WEIGHTS) != NULL;
    origin.autocasts |= kl_frame_means(file, function, KL_AUTOCASTS) != NULL;
    origin.is_checkpointed |= kl_frame_means(file, function, KL_CHECKPOINTING) != NULL;
    origin.evaluates |= kl_frame_means(file, function, KL_EVALUATING) != NULL;
    return origin;
}

struct kl_origin kl_find_origin(struct kl_origins *origins, uint32_t stack)
{
    KL_LIST(uint32_t) unknown = {0};
    const struct kl_name *frame = NULL;
    for (; (frame = kl_frame(origins->names, stack)) && !origins->by_stack[stack].is_known;
         stack = frame->frame.caller)
        *KL_PUSH(&unknown) = stack;
    struct kl_origin origin = {.is_known = true};
    if (frame || !unknown.count)
        origin = origins->by_stack[frame ? stack : 0];
    while (unknown.count) {
        stack = unknown.item[--unknown.count];
        origins->by_stack[stack] = origin = origin_within(origins, origin, stack);
    }
    free(unknown.item);
    return origin;
}

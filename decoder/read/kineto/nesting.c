#include "decoder/read/kineto/nesting.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_DEPTH = 512
};

/* A stack is worked out only for the spans that a call turns out to be in. */
struct level {
    const struct kl_span *span;
    uint32_t stack;
    uint32_t base; /* for a node: where backward() was called */
    uint8_t ranges;
    bool has_stack;
    bool in_node;
};

struct thread {
    uint64_t key;
    KL_LIST(struct level) open;
};

struct forward {
    uint64_t sequence;
    uint32_t stack;
};

struct walk {
    struct kl_kineto *kineto;
    kl_span_edges *span_edges;
    struct kl_table threads;
    struct kl_table forwards;
    uint32_t operator_file;
    const struct kl_span *forward_call; /* the latest launch outside a backward pass */
    bool in_backward;
    bool after_backward;
    bool has_backward;
    const struct kl_span *step;
    bool step_has_work;
    KL_LIST(struct kl_span_edge) optimizer_steps;
    size_t profiler_marks;
};

static int outermost_first(const void *left, const void *right)
{
    const struct kl_span *one = left;
    const struct kl_span *other = right;
    int order = KL_DESCENDING(other->start_ns, one->start_ns);
    order = order ? order : KL_DESCENDING(one->end_ns, other->end_ns);
    order = order ? order : KL_DESCENDING(other->kind, one->kind);
    return order ? order : KL_DESCENDING(other->id, one->id);
}

static struct kl_span_edge span_edge_of(const struct walk *walk, enum kl_span_edge_kind kind,
                                        const struct kl_span *span, int64_t ns)
{
    return (struct kl_span_edge){ns, (uint32_t)(span - walk->kineto->spans.item), kind, 0};
}

static uint32_t stack_within(struct walk *walk, const struct level *level, uint32_t caller)
{
    const struct kl_span *span = level->span;
    if (span->kind == KL_SPAN_PYTHON) {
        struct kl_frame frame = walk->kineto->trace->names.by_id[span->name].frame;
        frame.caller = caller;
        return kl_kineto_frame(walk->kineto, KL_NAME_PYTHON_FRAME, frame);
    }
    if (span->kind == KL_SPAN_NODE) {
        const struct forward *made = span->id ? kl_table_find(&walk->forwards, span->id) : NULL;
        return kl_kineto_frame(walk->kineto, KL_NAME_BACKWARD_NODE,
                               (struct kl_frame){caller ? caller : level->base, 0, span->name,
                                                 made ? made->stack : 0});
    }
    if (span->stack && !level->in_node)
        caller = span->stack;
    if (span->kind != KL_SPAN_OPERATOR)
        return caller;
    return kl_kineto_frame(walk->kineto, KL_NAME_PYTHON_FRAME,
                           (struct kl_frame){caller, walk->operator_file, span->name, 0});
}

static uint32_t stack_of(struct walk *walk, struct thread *thread)
{
    struct level *level = thread->open.item;
    size_t depth = thread->open.count;
    while (depth && !level[depth - 1].has_stack)
        depth--;
    for (; depth < thread->open.count; depth++) {
        level[depth].stack = stack_within(walk, &level[depth], depth ? level[depth - 1].stack : 0);
        level[depth].has_stack = true;
    }
    return depth ? level[depth - 1].stack : 0;
}

/* Times are rounded, so a span may seem to outlast the one around it by a little. */
static void close_before(struct thread *thread, const struct kl_span *span)
{
    int64_t middle_ns = span->start_ns + (span->end_ns - span->start_ns) / 2;
    while (thread->open.count &&
           thread->open.item[thread->open.count - 1].span->end_ns <= middle_ns)
        thread->open.count--;
}

/* The profiler's first step includes the job's start-up, and its last may hold only the exit. */
static void end_step(struct walk *walk, const struct kl_span *next)
{
    const struct kl_span *step = walk->step;
    if (step && walk->step_has_work) {
        if (!walk->profiler_marks++ && (step->id || !next))
            *KL_PUSH(walk->span_edges) = span_edge_of(walk, KL_STEP_ENDS, step, step->start_ns);
        *KL_PUSH(walk->span_edges) = span_edge_of(walk, KL_STEP_ENDS, step, step->end_ns);
    }
    walk->step = next;
    walk->step_has_work = false;
}

static void take_call(struct walk *walk, struct thread *thread, struct kl_span *call, bool in_node)
{
    call->stack = stack_of(walk, thread);
    walk->step_has_work |=
        walk->step && call->start_ns < walk->step->end_ns && call->call_kind <= KL_GRAPH;
    if (!in_node && call->call_kind <= KL_GRAPH) {
        walk->forward_call = call;
        walk->in_backward = false;
    }
    *KL_PUSH(walk->span_edges) = span_edge_of(walk, KL_CALL_RETURNS, call, call->end_ns);
}

/* Returns the stack of the thread that called backward(). */
static uint32_t take_node(struct walk *walk, const struct kl_span *node)
{
    struct thread *caller =
        walk->forward_call ? kl_table_find(&walk->threads, walk->forward_call->thread) : NULL;
    walk->has_backward = true;
    walk->after_backward = true;
    if (!caller)
        return 0;
    if (!walk->in_backward)
        *KL_PUSH(walk->span_edges) =
            span_edge_of(walk, KL_BACKWARD_BEGINS, walk->forward_call, node->start_ns);
    walk->in_backward = true;
    close_before(caller, &(struct kl_span){.start_ns = node->start_ns, .end_ns = node->start_ns});
    return stack_of(walk, caller);
}

static void take_range(struct walk *walk, struct thread *thread, struct kl_span *span)
{
    struct level *level = &thread->open.item[thread->open.count - 1];
    if (span->kind == KL_SPAN_OPTIMIZER && (walk->after_backward || !walk->has_backward)) {
        *KL_PUSH(&walk->optimizer_steps) = span_edge_of(walk, KL_STEP_ENDS, span, span->start_ns);
        walk->after_backward = false;
    }
    if (level->ranges >= KL_MAX_RANGE_DEPTH || span->end_ns == span->start_ns)
        return;
    span->stack = stack_of(walk, thread);
    struct kl_span_edge edges[] = {span_edge_of(walk, KL_RANGE_BEGINS, span, span->start_ns),
                                   span_edge_of(walk, KL_RANGE_ENDS, span, span->end_ns)};
    for (size_t index = 0; index < KL_COUNT(edges); index++) {
        edges[index].depth = level->ranges;
        *KL_PUSH(walk->span_edges) = edges[index];
    }
    level->ranges++;
}

static void take_span(struct walk *walk, struct kl_span *span)
{
    struct thread *thread = kl_table_get(&walk->threads, span->thread);
    if (span->kind == KL_SPAN_STEP) {
        end_step(walk, span);
        return;
    }
    close_before(thread, span);
    struct level outer =
        thread->open.count ? thread->open.item[thread->open.count - 1] : (struct level){0};
    /* A runtime call may hold the driver's, and a node's evaluation holds the node. */
    if ((outer.span && outer.span->kind == span->kind &&
         (span->kind == KL_SPAN_CALL || span->kind == KL_SPAN_NODE)))
        return;
    if (span->kind == KL_SPAN_CALL && outer.span && outer.span->arguments)
        span->operator_span = (uint32_t)(outer.span - walk->kineto->spans.item) + 1;
    if (span->kind == KL_SPAN_CALL)
        take_call(walk, thread, span, outer.in_node);
    if (thread->open.count >= MAX_DEPTH)
        return;
    uint32_t base = span->kind == KL_SPAN_NODE ? take_node(walk, span) : 0;
    *KL_PUSH(&thread->open) =
        (struct level){.span = span,
                       .base = base,
                       .ranges = outer.ranges,
                       .in_node = outer.in_node || span->kind == KL_SPAN_NODE};
    if (span->kind == KL_SPAN_RANGE || span->kind == KL_SPAN_OPTIMIZER)
        take_range(walk, thread, span);
    /* Of the operators that share a sequence number, the last is the one that made the backward
     * node. */
    if (span->kind == KL_SPAN_OPERATOR && span->id && !outer.in_node) {
        uint32_t stack = stack_of(walk, thread);
        ((struct forward *)kl_table_get(&walk->forwards, span->id))->stack = stack;
    }
}

void kl_unnest(struct kl_kineto *kineto, kl_span_edges *span_edges)
{
    struct walk walk = {
        .kineto = kineto,
        .span_edges = span_edges,
        .threads = KL_TABLE_OF(struct thread),
        .forwards = KL_TABLE_OF(struct forward),
        .operator_file = kl_kineto_string(kineto, KL_OPERATOR_FILE, strlen(KL_OPERATOR_FILE)),
    };
    kl_sort(kineto->spans.item, kineto->spans.count, sizeof *kineto->spans.item, outermost_first);
    for (size_t index = 0; index < kineto->spans.count; index++)
        take_span(&walk, &kineto->spans.item[index]);
    end_step(&walk, NULL);
    kineto->trace->has_profiler_steps = walk.profiler_marks != 0;
    for (size_t index = 0; !walk.profiler_marks && index < walk.optimizer_steps.count; index++)
        *KL_PUSH(span_edges) = walk.optimizer_steps.item[index];
    for (size_t index = 0; index < walk.threads.count; index++)
        free(((struct thread *)kl_table_at(&walk.threads, index))->open.item);
    free(walk.optimizer_steps.item);
    kl_table_free(&walk.threads);
    kl_table_free(&walk.forwards);
}

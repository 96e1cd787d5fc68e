#include "decoder/model/kernels/operator_cost.h"

#include <math.h>
#include <string.h>

enum {
    ALIGNMENT_BYTES = 16
};

struct call {
    const char *letters; /* see struct kl_framework_row */
    struct kl_operands operands;
};

static const struct kl_operand *operand(const struct call *call, char letter,
                                        enum kl_argument_form form)
{
    const char *at = strchr(call->letters, letter);
    size_t index = at ? (size_t)(at - call->letters) : SIZE_MAX;
    return index < call->operands.count && call->operands.item[index].is.form == form
               ? &call->operands.item[index]
               : NULL;
}

static const struct kl_operand *tensor(const struct call *call, char letter)
{
    return operand(call, letter, KL_TENSOR_ARGUMENT);
}

/* A list of one stands for every axis. NAN if the operator has the argument and it is unknown. */
static double number(const struct call *call, char letter, unsigned index, double usual)
{
    const struct kl_operand *list = operand(call, letter, KL_NUMBERS_ARGUMENT);
    if (!strchr(call->letters, letter))
        return usual;
    index = list && list->is.count == 1 ? 0 : index;
    return list && index < list->is.count && index < KL_MAX_LISTED_NUMBERS
               ? (double)list->is.number[index]
               : NAN;
}

static double elements_from(const struct kl_operand *of, unsigned first_axis)
{
    double elements = 1;
    for (unsigned axis = first_axis; axis < of->is.count; axis++)
        elements *= (double)of->size[axis];
    return elements;
}

static double bytes_of(const struct kl_operand *of)
{
    if (of->is.form != KL_TENSOR_ARGUMENT)
        return of->is.form == KL_TENSORS_ARGUMENT ? (double)*of->size : 0;
    double bytes = kl_element_bytes(of->is.type);
    for (unsigned axis = 0; axis < of->is.count; axis++)
        bytes *= of->is.expanded_axes >> axis & 1 ? 1 : (double)of->size[axis];
    return bytes;
}

static void note_size(struct kl_operator_cost *cost, uint64_t size)
{
    if (size > 1 && size * kl_element_bytes(cost->type) % ALIGNMENT_BYTES &&
        size > cost->unaligned_size)
        cost->unaligned_size = size;
}

static void note_alignment(struct kl_operator_cost *cost, const struct kl_operand *matrix)
{
    for (unsigned axis = matrix->is.count - 2U; axis < matrix->is.count; axis++) {
        if (!cost->knows_strides || matrix->is.contiguous_axes >> axis & 1)
            note_size(cost, matrix->size[axis]);
    }
}

/* These three give the elements of the result. */
static double cost_matmul(const struct call *call, struct kl_operator_cost *cost)
{
    const struct kl_operand *a = tensor(call, 'a');
    const struct kl_operand *b = tensor(call, 'b');
    if (!a || !b || !a->is.count || !b->is.count)
        return NAN;
    bool has_matrices = a->is.count >= 2 && b->is.count >= 2;
    double columns = b->is.count >= 2 ? (double)b->size[b->is.count - 1] : 1;
    /* In a grouped matmul of a stack by one matrix, each takes a part of the columns. */
    double elements = elements_from(a, has_matrices && a->is.count > b->is.count);
    cost->type = a->is.type;
    cost->is_batched = a->is.count > 2;
    cost->flops = 2 * elements * columns;
    cost->knows_strides = a->is.contiguous_axes && b->is.contiguous_axes;
    if (has_matrices) {
        note_alignment(cost, a);
        note_alignment(cost, b);
        note_size(cost, b->size[b->is.count - 1]);
    }
    return elements / (double)a->size[a->is.count - 1] * columns;
}

static double output_positions(const struct call *call, const struct kl_operand *input,
                               const struct kl_operand *weight)
{
    double positions = 1;
    for (unsigned axis = 2; axis < input->is.count; axis++) {
        double reach = number(call, 'd', axis - 2, 1) * ((double)weight->size[axis] - 1) + 1;
        double padded = (double)input->size[axis] + 2 * number(call, 'p', axis - 2, 0);
        positions *= floor((padded - reach) / number(call, 's', axis - 2, 1)) + 1;
    }
    return positions;
}

static double cost_convolution(const struct call *call, struct kl_operator_cost *cost)
{
    bool is_transposed = tensor(call, 'X') || number(call, 't', 0, 0) > 0;
    const struct kl_operand *input = tensor(call, tensor(call, 'X') ? 'X' : 'x');
    const struct kl_operand *weight = tensor(call, 'w');
    const struct kl_operand *gradient = tensor(call, 'g');
    if (!input || !weight || input->is.count < 3 || weight->is.count != input->is.count)
        return NAN;
    double positions = is_transposed ? elements_from(input, 2)
                       : gradient    ? elements_from(gradient, 2)
                                     : output_positions(call, input, weight);
    double for_input = gradient ? number(call, 'm', 0, 1) : 0;
    double for_weight = gradient ? number(call, 'm', 1, 1) : 0;
    double outputs = (double)input->size[0] * positions;
    cost->type = input->is.type;
    cost->flops = 2 * outputs * elements_from(weight, 0) * (gradient ? for_input + for_weight : 1);
    return gradient ? for_input * elements_from(input, 0) + for_weight * elements_from(weight, 0)
                    : outputs * (double)weight->size[is_transposed];
}

/* Backward computes the scores again, and then four gradients. */
static double cost_attention(const struct call *call, struct kl_operator_cost *cost)
{
    bool has_heads_first = tensor(call, 'q') != NULL;
    const struct kl_operand *q = tensor(call, has_heads_first ? 'q' : 'Q');
    const struct kl_operand *k = tensor(call, has_heads_first ? 'k' : 'K');
    const struct kl_operand *v = tensor(call, has_heads_first ? 'v' : 'V');
    const struct kl_operand *lengths = tensor(call, 'l');
    if (!q || !k || !v || q->is.count != 4 || k->is.count != 4 || v->is.count != 4 ||
        (lengths && bytes_of(lengths) > 0))
        return NAN;
    unsigned length_axis = has_heads_first ? 2 : 1;
    bool is_backward = tensor(call, 'g') != NULL;
    double queries = elements_from(q, 0) / (double)q->size[3];
    double sizes = is_backward ? 3 * (double)q->size[3] + 2 * (double)v->size[3]
                               : (double)(q->size[3] + v->size[3]);
    cost->type = q->is.type;
    cost->flops = 2 * queries * (double)k->size[length_axis] * sizes;
    if (number(call, 'c', 0, 0) > 0 && q->size[length_axis] == k->size[length_axis])
        cost->needed_flops = cost->flops / 2;
    return elements_from(q, 0) + (is_backward ? elements_from(k, 0) + elements_from(v, 0) : 0);
}

static double moved_bytes(const struct call *call, const char *name, double made_bytes)
{
    bool is_in_place = *name && name[strlen(name) - 1] == '_';
    bool is_indexed = false;
    double bytes = made_bytes;
    double largest = 0;
    for (size_t index = 0; index < call->operands.count; index++) {
        int letter = index < strlen(call->letters) ? call->letters[index] : '.';
        bool is_updated = letter == 'u' || (is_in_place && !index && !*call->letters);
        double each = letter == 'i' ? 0 : bytes_of(&call->operands.item[index]);
        is_indexed |= letter == 'i';
        bytes += is_updated ? 2 * each : each;
        largest = fmax(largest, each);
    }
    if (is_indexed)
        return is_in_place || made_bytes > 0 ? bytes + fmax(largest, made_bytes) : NAN;
    bool shows_result = is_in_place || made_bytes > 0 || kl_range_means(name, KL_REDUCING_OPERATOR);
    return largest > 0 ? bytes + (shows_result ? 0 : largest) : NAN;
}

struct kl_operator_cost kl_cost_of_call(const struct kl_names *names,
                                        const struct kl_operator_call *call)
{
    static double (*const cost_of[])(const struct call *, struct kl_operator_cost *) = {
        cost_matmul, cost_convolution, cost_attention};
    static const enum kl_meaning meanings[] = {KL_MATMUL_OPERATOR, KL_CONVOLUTION_OPERATOR,
                                               KL_ATTENTION_OPERATOR, KL_MEMORY_OPERATOR};
    const char *name = kl_string(names, call->name);
    const struct kl_framework_row *row = NULL;
    struct kl_operator_cost cost = {KL_IS_MATMUL, .flops = NAN, .needed_flops = NAN};
    while (!(row = kl_range_means(name, meanings[cost.kind])) && cost.kind < KL_IS_OTHER_OPERATOR)
        cost.kind++;
    struct call parts = {row ? row->arguments : "", kl_operands_of(call)};
    double made_bytes = (double)call->made_bytes;
    /* What the first three kinds allocate includes their workspaces. */
    if (cost.kind == KL_IS_OTHER_OPERATOR)
        cost.flops = 0;
    else
        made_bytes = cost_of[cost.kind](&parts, &cost) * kl_element_bytes(cost.type);
    cost.flops = isfinite(cost.flops) && cost.flops >= 0 ? cost.flops : NAN;
    cost.needed_flops = isnan(cost.needed_flops) ? cost.flops : cost.needed_flops;
    cost.bytes = moved_bytes(&parts, name ? name : "", made_bytes);
    cost.bytes = isfinite(cost.bytes) ? cost.bytes : NAN;
    return cost;
}

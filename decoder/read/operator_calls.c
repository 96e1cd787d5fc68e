#include "decoder/read/operator_calls.h"

#include <inttypes.h>
#include <string.h>

struct kl_operator_call *kl_copy_operator_call(const void *payload, size_t bytes)
{
    struct kl_operator_call head;
    if (bytes < sizeof head)
        return NULL;
    memcpy(&head, payload, sizeof head);
    size_t whole_bytes = sizeof head + head.launch_count * sizeof(struct kl_operator_launch) +
                         head.argument_words * sizeof(uint64_t);
    return whole_bytes <= bytes ? memcpy(kl_new(whole_bytes, 1), payload, whole_bytes) : NULL;
}

struct kl_operands kl_operands_of(const struct kl_operator_call *call)
{
    const uint64_t *word = (const uint64_t *)(kl_operator_launches(call) + call->launch_count);
    const uint64_t *end = word + call->argument_words;
    struct kl_operands operands = {0};
    while (word < end && operands.count < KL_MAX_ARGUMENTS) {
        struct kl_operand operand = {.size = word + 1};
        memcpy(&operand.is, word, sizeof operand.is);
        unsigned words = kl_words_after(operand.is);
        if (words > KL_MAX_RANK || words >= (size_t)(end - word))
            break;
        operands.item[operands.count++] = operand;
        word += 1 + words;
    }
    return operands;
}

const char *kl_operand_text(struct kl_arena *arena, const struct kl_operand *operand)
{
    const char *type = kl_type_name(operand->is.type);
    const char *sizes = "";
    for (unsigned axis = 0; axis < operand->is.count; axis++)
        sizes = kl_format(arena, "%s%s%" PRIu64, sizes, axis ? ", " : "", operand->size[axis]);
    return kl_format(arena, "%s[%s]", type ? type : "", sizes);
}

const char *kl_operands_text(struct kl_arena *arena, const struct kl_operator_call *call)
{
    struct kl_operands operands = kl_operands_of(call);
    const char *text = "";
    for (const struct kl_operand *each = operands.item; each < operands.item + operands.count;
         each++) {
        if (each->is.form == KL_TENSOR_ARGUMENT)
            text =
                kl_format(arena, "%s%s%s", text, *text ? ", " : "", kl_operand_text(arena, each));
    }
    return text;
}

/* The parts of an operator's call in the dictionary. */
#ifndef KL_READ_OPERATOR_CALLS_H
#define KL_READ_OPERATOR_CALLS_H

#include "decoder/base/memory.h"
#include "libkernalin/format/operators.h"

struct kl_operand {
    struct kl_argument is;
    const uint64_t *size; /* of a tensor's axes; or a list's bytes */
};

struct kl_operands {
    size_t count;
    struct kl_operand item[KL_MAX_ARGUMENTS];
};

/* A copy on the heap, or NULL if the bytes are not a whole call. */
struct kl_operator_call *kl_copy_operator_call(const void *payload, size_t bytes);

static inline const struct kl_operator_launch *
kl_operator_launches(const struct kl_operator_call *call)
{
    return (const struct kl_operator_launch *)(call + 1);
}

struct kl_operands kl_operands_of(const struct kl_operator_call *call);

/* "bfloat16[8, 768]"; and the same for all the tensors, with commas between. */
const char *kl_operand_text(struct kl_arena *arena, const struct kl_operand *operand);
const char *kl_operands_text(struct kl_arena *arena, const struct kl_operator_call *call);

#endif

/* What a window records of PyTorch's operators, and of the code that torch.compile generates. Every
 * number is part of the file format. */
#ifndef KL_FORMAT_OPERATORS_H
#define KL_FORMAT_OPERATORS_H

#include <string.h>

#include "libkernalin/format/tensors.h"

enum {
    KL_MAX_ARGUMENTS = 16,
    KL_MAX_OPERATOR_LAUNCHES = 16,
    KL_MAX_LISTED_NUMBERS = 4,
    KL_MAX_NUMBER = UINT8_MAX,
};

enum kl_argument_form {
    KL_OTHER_ARGUMENT,
    KL_TENSOR_ARGUMENT,  /* a word follows for each of its `count` sizes */
    KL_NUMBERS_ARGUMENT, /* a small integer or a bool, or a list of `count` of them; None is 0 */
    KL_TENSORS_ARGUMENT, /* a list; one word follows, with its tensors' bytes */
};

struct kl_argument {
    uint8_t form;
    uint8_t count;
    uint8_t type;          /* c10::ScalarType */
    uint8_t expanded_axes; /* a bit for each axis whose stride is 0 */
    union {
        uint8_t number[KL_MAX_LISTED_NUMBERS];
        uint8_t contiguous_axes; /* a bit for each whose stride is 1 */
    };
};

static inline unsigned kl_words_after(struct kl_argument argument)
{
    return argument.form == KL_TENSOR_ARGUMENT ? argument.count
                                               : argument.form == KL_TENSORS_ARGUMENT;
}

struct kl_operator_launch {
    uint32_t stack;
    uint32_t kernel;
    uint64_t grid;
    uint64_t count;
};

/* A dictionary entry: one way in which an operator was called, with the kernels that it launched
 * itself, and not through another operator. Its launches follow, and then its arguments. A
 * KL_OPERATOR record, whose value is the entry's id, stands for each such call in a window. */
struct kl_operator_call {
    uint32_t name; /* a string id */
    uint16_t launch_count;
    uint16_t argument_words;
    uint64_t made_bytes;      /* of the tensors that it created */
    uint64_t unlisted_blocks; /* of the launches that did not fit in the list */
};

/* Counts one more launch like this one. `listed` has room for KL_MAX_OPERATOR_LAUNCHES. */
static inline void kl_count_operator_launch(struct kl_operator_call *call,
                                            struct kl_operator_launch *listed,
                                            struct kl_operator_launch launch)
{
    unsigned same = 0;
    while (same < call->launch_count &&
           memcmp(&listed[same], &launch, offsetof(struct kl_operator_launch, count)) != 0)
        same++;
    launch.count = 1;
    if (same < call->launch_count)
        listed[same].count++;
    else if (same < KL_MAX_OPERATOR_LAUNCHES)
        listed[call->launch_count++] = launch;
    else
        call->unlisted_blocks += kl_block_count(launch.grid);
}

enum {
    KL_MAX_ARGUMENT_WORDS = 64
};

/* A dictionary entry: from this line of a generated file to the next entry's, the code does the
 * work of that stack. */
struct kl_generated_line {
    uint32_t file;
    uint32_t line;
    uint32_t stack; /* 0 if unknown */
};

#endif

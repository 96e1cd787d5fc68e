#include "decoder/read/kineto/shapes.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_WORDS = 1 << 22
};

/* Where each of an event's four lists has the next input. */
struct inputs {
    const char *type;
    const char *sizes;
    const char *strides;
    const char *value;
};

struct call {
    struct kl_operator_call head;
    uint64_t word[KL_MAX_OPERATOR_LAUNCHES * sizeof(struct kl_operator_launch) / sizeof(uint64_t) +
                  KL_MAX_ARGUMENT_WORDS];
};

/* A value may be a list, with commas of its own. */
static const char *next_member(const char *at)
{
    at += *at == '[' ? strcspn(at, "]") : 0;
    at += strcspn(at, ",");
    return at + (*at == ',');
}

static bool member_is(const char *at, const char *text)
{
    return strncmp(at, text, strlen(text)) == 0 && at[strlen(text)] == ',';
}

/* By its name in C++; KL_SCALAR_TYPES for what is no tensor. */
static unsigned type_of(const char *at)
{
    // clang-format off
    static const char *const names[KL_SCALAR_TYPES] = {
        "unsigned char", "signed char", "short int", "int", "long int", "c10::Half", "float",
        "double", "c10::complex<c10::Half>", "c10::complex<float>", "c10::complex<double>", "bool",
        [KL_BFLOAT16] = "c10::BFloat16", [23] = "c10::Float8_e5m2", "c10::Float8_e4m3fn",
        "c10::Float8_e5m2fnuz", "c10::Float8_e4m3fnuz"};
    // clang-format on
    unsigned type = 0;
    while (type < KL_SCALAR_TYPES && !(names[type] && member_is(at, names[type])))
        type++;
    return member_is(at, "long") ? KL_INT64 : type;
}

static unsigned read_numbers(const char *at, uint64_t number[KL_MAX_RANK + 1])
{
    unsigned count = 0;
    for (char *end = NULL; count <= KL_MAX_RANK && isdigit((unsigned char)*at);
         at = end + (*end == ' '))
        number[count++] = strtoull(at, &end, 10);
    return count;
}

static struct kl_argument tensor_of(struct inputs inputs, uint64_t size[KL_MAX_RANK + 1])
{
    uint64_t stride[KL_MAX_RANK + 1];
    struct kl_argument argument = {KL_TENSOR_ARGUMENT,
                                   .count = (uint8_t)read_numbers(inputs.sizes, size),
                                   .type = (uint8_t)type_of(inputs.type)};
    unsigned strides = read_numbers(inputs.strides, stride);
    for (unsigned axis = 0; axis < strides && axis < KL_MAX_RANK; axis++) {
        argument.expanded_axes |= (stride[axis] == 0) << axis;
        argument.contiguous_axes |= (stride[axis] == 1) << axis;
    }
    return argument.count <= KL_MAX_RANK ? argument : (struct kl_argument){0};
}

static struct kl_argument numbers_of(const char *at)
{
    struct kl_argument argument = {.form = KL_NUMBERS_ARGUMENT};
    const char *end = next_member(at);
    for (at += *at == '['; at < end && *at != ',' && *at != ']'; at += strspn(at, ", ")) {
        bool is_flag = strncmp(at, "True", 4) == 0 || strncmp(at, "False", 5) == 0;
        size_t length = strcspn(at, ",]");
        unsigned long number = is_flag ? *at == 'T' : strtoul(at, NULL, 10);
        if ((!is_flag && strspn(at, "0123456789") != length) || number > KL_MAX_NUMBER ||
            argument.count == KL_MAX_LISTED_NUMBERS)
            return (struct kl_argument){0};
        argument.number[argument.count++] = (uint8_t)number;
        at += length;
    }
    return argument.count ? argument : (struct kl_argument){0};
}

/* A profile does not give the types of a list's tensors. */
static uint32_t add_arguments(struct kl_kineto *kineto, struct inputs inputs)
{
    uint64_t word[KL_MAX_ARGUMENT_WORDS + KL_MAX_RANK + 2];
    size_t count = 0;
    for (unsigned index = 0; index < KL_MAX_ARGUMENTS && *inputs.type; index++) {
        struct kl_argument argument = type_of(inputs.type) < KL_SCALAR_TYPES
                                          ? tensor_of(inputs, &word[count + 1])
                                          : numbers_of(inputs.value);
        memcpy(&word[count], &argument, sizeof argument);
        count += 1 + kl_words_after(argument);
        if (count > KL_MAX_ARGUMENT_WORDS || member_is(inputs.type, "TensorList") ||
            (argument.form != KL_TENSOR_ARGUMENT && isdigit((unsigned char)*inputs.sizes)))
            return 0;
        inputs = (struct inputs){next_member(inputs.type), next_member(inputs.sizes),
                                 next_member(inputs.strides), next_member(inputs.value)};
    }
    *KL_PUSH(&kineto->argument_words) = count;
    uint32_t first = (uint32_t)kineto->argument_words.count;
    for (size_t index = 0; index < count; index++)
        *KL_PUSH(&kineto->argument_words) = word[index];
    return first;
}

uint32_t kl_kineto_arguments(struct kl_kineto *kineto, const struct kl_chrome_object *event)
{
    const char *sizes = kl_chrome_text(event, KL_CHROME_INPUT_SIZES);
    struct inputs inputs = {kl_chrome_text(event, KL_CHROME_INPUT_TYPES),
                            *sizes ? sizes : kl_chrome_text(event, KL_CHROME_OLD_INPUT_SIZES),
                            kl_chrome_text(event, KL_CHROME_INPUT_STRIDES),
                            kl_chrome_text(event, KL_CHROME_INPUT_VALUES)};
    if (!*inputs.type || !*inputs.sizes || kineto->argument_words.count > MAX_WORDS)
        return 0;
    const char *const lists[] = {inputs.type, inputs.sizes, inputs.strides, inputs.value};
    uint64_t key = KL_NAME_OPERATOR_CALL;
    for (size_t index = 0; index < KL_COUNT(lists); index++)
        key = kl_hash_bytes(key, lists[index], strlen(lists[index]));
    uint32_t *first = kl_kineto_place_of(kineto, key);
    if (first && !*first)
        *first = add_arguments(kineto, inputs);
    return first ? *first : 0;
}

static void add_call(struct kl_kineto *kineto, struct call *call, const struct kl_span *span)
{
    struct kl_names *names = &kineto->trace->names;
    const uint64_t *word = &kineto->argument_words.item[span->arguments];
    size_t launch_bytes = call->head.launch_count * sizeof(struct kl_operator_launch);
    call->head.name = span->name;
    call->head.argument_words = (uint16_t)word[-1];
    memcpy((char *)call->word + launch_bytes, word, word[-1] * sizeof *word);
    size_t bytes = sizeof call->head + launch_bytes + word[-1] * sizeof *word;
    uint32_t *id = kl_kineto_place_of(kineto, kl_hash_bytes(KL_NAME_OPERATOR_CALL, call, bytes));
    if (id && !*id)
        *id = kl_names_append(
            names, (struct kl_name){.kind = KL_NAME_OPERATOR_CALL,
                                    .operator_call = kl_copy_operator_call(call, bytes)});
    if (id && *id)
        names->by_id[*id].stated_calls++;
}

static int by_operator(const void *left, const void *right)
{
    const struct kl_operator_kernel *one = left;
    const struct kl_operator_kernel *other = right;
    int order = KL_DESCENDING(other->operator_span, one->operator_span);
    return order ? order : memcmp(&one->launch, &other->launch, sizeof one->launch);
}

void kl_kineto_add_calls(struct kl_kineto *kineto, struct kl_operator_kernel *kernels, size_t count)
{
    kl_sort(kernels, count, sizeof *kernels, by_operator);
    for (size_t index = 0; index < count;) {
        uint32_t span = kernels[index].operator_span;
        struct call call = {0};
        for (; index < count && kernels[index].operator_span == span; index++)
            kl_count_operator_launch(&call.head, (struct kl_operator_launch *)call.word,
                                     kernels[index].launch);
        add_call(kineto, &call, &kineto->spans.item[span]);
    }
}

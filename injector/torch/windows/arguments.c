/* The numbers of IValue's tags and the offsets in its structs differ between releases. So each is
 * found out from the first value that shows it. */
#include "injector/torch/windows/arguments.h"

#include <stdatomic.h>
#include <string.h>

#include "libkernalin/host.h"
#include "libkernalin/stacks/python_layout.h"

#define TENSOR_CLASS "N3c1010TensorImplE"
#define LIST_CLASS "N3c106detail8ListImplE"

enum {
    TAGS = 64,
    TENSOR_TAG = 1,
    LEAST_POINTER = 1 << 16,
    MAX_LIST_LENGTH = 1 << 14,

    /* Where a list's vector begins: after its counts, which take one word, or before 2.3 two. */
    NEARER_ITEMS = 16,
    FARTHER_ITEMS = 24,

    /* In a TensorImpl, the rank lies between these two offsets. The rest are counted from it. */
    NEAREST_RANK = 48,
    FARTHEST_RANK = 72,
    RANK_TO_SIZES = 8,
    RANK_TO_ELEMENTS = 96,
    RANK_TO_TYPE = 104,
    INLINE_RANK = 5,
};

enum tag_kind {
    TAG_UNSEEN,
    TAG_TENSOR,
    TAG_LIST,
    TAG_OTHER,
};

static _Atomic uint8_t tag_kinds[TAGS];
static _Atomic int rank_offset;

struct tensor {
    unsigned rank;
    const uint64_t *sizes;
    const uint64_t *strides;
    uint8_t type;
};

static const char *pointer_if_readable(const char *base, int offset)
{
    return base && kl_is_readable(base + offset) ? kl_pointer_at(base, offset) : NULL;
}

/* Before a vtable comes its class's type_info, whose second word is the name. */
static bool is_of_class(const char *object, const char *class_name)
{
    const char *type = pointer_if_readable(pointer_if_readable(object, 0), -(int)sizeof object);
    const char *name = pointer_if_readable(type, sizeof object);
    return name && kl_is_readable(name) && kl_is_readable(name + strlen(class_name)) &&
           strncmp(name, class_name, strlen(class_name) + 1) == 0;
}

/* An undefined tensor and a sparse one are of other classes, and show nothing. */
static __attribute__((cold, noinline)) enum tag_kind learn_tag(const struct kl_boxed_value *value)
{
    const char *object = (const char *)value->payload;
    enum tag_kind kind = TAG_OTHER;
    if (value->tag == TENSOR_TAG)
        kind = is_of_class(object, TENSOR_CLASS) ? TAG_TENSOR : TAG_UNSEEN;
    else if (value->payload >= LEAST_POINTER && is_of_class(object, LIST_CLASS))
        kind = TAG_LIST;
    atomic_store_explicit(&tag_kinds[value->tag], kind, memory_order_relaxed);
    return kind;
}

static enum tag_kind kind_of(const struct kl_boxed_value *value)
{
    if (value->tag >= TAGS)
        return TAG_OTHER;
    enum tag_kind kind = atomic_load_explicit(&tag_kinds[value->tag], memory_order_relaxed);
    return kind == TAG_UNSEEN ? learn_tag(value) : kind;
}

static uint64_t product_of(const uint64_t *sizes, uint64_t rank)
{
    uint64_t elements = 1;
    for (uint64_t axis = 0; axis < rank; axis++)
        elements *= sizes[axis];
    return elements;
}

/* The rank is where sizes follow whose product is the count of elements. */
static __attribute__((cold, noinline)) int find_rank_offset(const char *object)
{
    for (int offset = NEAREST_RANK; offset <= FARTHEST_RANK; offset += (int)sizeof(uint64_t)) {
        uint64_t rank = kl_word_at(object, offset);
        uint64_t elements = kl_word_at(object, offset + RANK_TO_ELEMENTS);
        if (rank >= 1 && rank <= INLINE_RANK && elements > 1 &&
            elements == product_of((const uint64_t *)(object + offset + RANK_TO_SIZES), rank)) {
            atomic_store_explicit(&rank_offset, offset, memory_order_relaxed);
            return offset;
        }
    }
    return 0;
}

static bool read_tensor(const char *object, struct tensor *tensor)
{
    int offset = atomic_load_explicit(&rank_offset, memory_order_relaxed);
    if (!offset && !(offset = find_rank_offset(object)))
        return false;
    uint64_t rank = kl_word_at(object, offset);
    if (rank > KL_MAX_RANK)
        return false;
    const char *sizes = object + offset + RANK_TO_SIZES;
    tensor->rank = (unsigned)rank;
    tensor->sizes = (const uint64_t *)(rank <= INLINE_RANK ? sizes : kl_pointer_at(sizes, 0));
    tensor->strides = tensor->sizes + (rank <= INLINE_RANK ? INLINE_RANK : rank);
    tensor->type = (uint8_t)kl_word_at(object, offset + RANK_TO_TYPE);
    return kl_element_bytes(tensor->type) &&
           product_of(tensor->sizes, rank) == kl_word_at(object, offset + RANK_TO_ELEMENTS);
}

static struct kl_argument describe_tensor(const char *object, uint64_t *sizes)
{
    struct tensor tensor;
    if (!read_tensor(object, &tensor))
        return (struct kl_argument){KL_OTHER_ARGUMENT};
    struct kl_argument argument = {KL_TENSOR_ARGUMENT, (uint8_t)tensor.rank, .type = tensor.type};
    for (unsigned axis = 0; axis < tensor.rank; axis++) {
        sizes[axis] = tensor.sizes[axis];
        argument.expanded_axes |= (tensor.sizes[axis] > 1 && !tensor.strides[axis]) << axis;
        argument.contiguous_axes |= (tensor.strides[axis] == 1) << axis;
    }
    return argument;
}

static struct kl_argument describe_list(const char *list, uint64_t *bytes)
{
    uint64_t word = kl_word_at(list, NEARER_ITEMS);
    int items = word && word < LEAST_POINTER ? FARTHER_ITEMS : NEARER_ITEMS;
    const struct kl_boxed_value *first = (const void *)kl_pointer_at(list, items);
    const struct kl_boxed_value *end = (const void *)kl_pointer_at(list, items + (int)sizeof list);
    size_t length = (size_t)(end - first);
    struct kl_argument numbers = {KL_NUMBERS_ARGUMENT, .count = (uint8_t)length};
    struct kl_argument tensors = {.form = KL_TENSORS_ARGUMENT};
    bool has_numbers = length <= KL_MAX_LISTED_NUMBERS;
    *bytes = 0;
    for (size_t index = 0; index < length && length <= MAX_LIST_LENGTH; index++) {
        struct tensor tensor;
        if (kind_of(&first[index]) == TAG_TENSOR &&
            read_tensor((const char *)first[index].payload, &tensor)) {
            *bytes += product_of(tensor.sizes, tensor.rank) * kl_element_bytes(tensor.type);
            tensors.type = tensor.type;
        }
        has_numbers &= first[index].payload <= KL_MAX_NUMBER;
        if (has_numbers)
            numbers.number[index] = (uint8_t)first[index].payload;
    }
    if (*bytes)
        return tensors;
    return has_numbers ? numbers : (struct kl_argument){KL_OTHER_ARGUMENT};
}

/* A large number or a float may change with each step, and says nothing of the work. */
static struct kl_argument describe(const struct kl_boxed_value *value, uint64_t *words)
{
    enum tag_kind kind = kind_of(value);
    if (kind == TAG_TENSOR)
        return describe_tensor((const char *)value->payload, words);
    if (kind == TAG_LIST)
        return describe_list((const char *)value->payload, words);
    if (value->payload > KL_MAX_NUMBER)
        return (struct kl_argument){KL_OTHER_ARGUMENT};
    return (struct kl_argument){KL_NUMBERS_ARGUMENT, 1, .number = {(uint8_t)value->payload}};
}

unsigned kl_describe_arguments(const struct kl_boxed_value *values, size_t count,
                               uint64_t words[KL_MAX_ARGUMENT_WORDS])
{
    unsigned used = 0;
    for (size_t index = 0;
         index < count && index < KL_MAX_ARGUMENTS && used + KL_MAX_RANK < KL_MAX_ARGUMENT_WORDS;
         index++) {
        struct kl_argument argument = describe(&values[index], &words[used + 1]);
        memcpy(&words[used], &argument, sizeof argument);
        used += 1 + kl_words_after(argument);
    }
    return used;
}

/* What a window records of PyTorch's tensors and modules. Every number is part of the file format.
 */
#ifndef KL_FORMAT_TENSORS_H
#define KL_FORMAT_TENSORS_H

#include "libkernalin/format/record.h"

/* A label says what holds the live block at KL_ADDRESS. It lasts until the block is freed, and
 * keyframes restate it. */
enum kl_label_op {
    KL_LABEL_PARAMETER,
    KL_LABEL_FROZEN_PARAMETER, /* it needs no gradient */
    KL_LABEL_BUFFER,           /* or any other tensor that is a module's attribute */
    KL_LABEL_OPTIMIZER_STATE,
    KL_LABELS,
};

enum kl_label_field {
    KL_LABEL_MODULE = 2, /* the one that holds it, or its parameter; or 0 */
    KL_LABEL_FIELDS,
};

/* A block keeps a label that says more: a parameter's over a buffer's, and a module over none. */
static inline bool kl_label_replaces(const struct kl_record *label, unsigned earlier_op)
{
    return label->op <= KL_LABEL_FROZEN_PARAMETER
               ? label->field[KL_LABEL_MODULE] || earlier_op > KL_LABEL_FROZEN_PARAMETER
               : earlier_op > KL_LABEL_FROZEN_PARAMETER;
}

/* Numbered siblings of one class share an entry, which has this name. */
#define KL_REPEATED_MODULE "*"

/* A dictionary entry. A root has no parent and no name. */
struct kl_module {
    uint32_t parent;
    uint32_t name; /* string ids */
    uint32_t class_name;
    uint32_t repeats; /* the siblings that it stands for */
};

enum {
    KL_MAX_RANK = 8
};

/* Those of c10::ScalarType that are told apart. */
enum kl_scalar_type {
    KL_INT8 = 1,
    KL_INT64 = 4,
    KL_FLOAT16,
    KL_FLOAT32,
    KL_FLOAT64,
    KL_BFLOAT16 = 15,
    KL_SCALAR_TYPES = 46,
};

struct kl_type_traits {
    const char *name; /* NULL if the type is not known */
    unsigned bytes;
};

struct kl_type_traits kl_traits_of_type(unsigned type);

static inline const char *kl_type_name(unsigned type)
{
    return kl_traits_of_type(type).name;
}

static inline unsigned kl_element_bytes(unsigned type)
{
    return kl_traits_of_type(type).bytes;
}

enum kl_product {
    KL_MADE_TENSOR,
    KL_MADE_NODE, /* of an autograd graph; it has no type and no sizes */
};

/* A dictionary entry: something that a stack was seen to make. It ends after its last size. */
struct kl_stack_product {
    uint32_t stack;
    uint32_t module; /* the innermost that was running; 0 if there was none, or it is unknown */
    uint8_t product;
    uint8_t type; /* c10::ScalarType */
    uint8_t rank;
    uint8_t spare[5];
    uint64_t size[KL_MAX_RANK];
};

static inline size_t kl_product_bytes(unsigned rank)
{
    return offsetof(struct kl_stack_product, size) + rank * sizeof(uint64_t);
}

#endif

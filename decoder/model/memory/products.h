/* What the recorder's windows saw each stack make: the shape and module of a block, by its stack
 * and size. */
#ifndef KL_MODEL_MEMORY_PRODUCTS_H
#define KL_MODEL_MEMORY_PRODUCTS_H

#include "decoder/model/memory/module_paths.h"

struct kl_products {
    const struct kl_names *names;
    struct kl_table by_stack;
    struct kl_table by_size; /* and stack */
};

void kl_products_index(struct kl_products *products, const struct kl_names *names);
void kl_products_free(struct kl_products *products);

static inline bool kl_has_products(const struct kl_products *products)
{
    return products->by_stack.count != 0;
}

/* Whether the stack was seen to add to an autograd graph; and to make a tensor of this size. */
bool kl_makes_node(const struct kl_products *products, uint32_t stack);
bool kl_makes_tensor(const struct kl_products *products, uint32_t stack, uint64_t bytes);

/* NULL if no window saw one, or the stack makes several of this size. */
const struct kl_stack_product *kl_shape_of(const struct kl_products *products, uint32_t stack,
                                           uint64_t bytes);

/* The same, but a shape and its transpose count as one. They have the same key too. */
const struct kl_stack_product *kl_sizes_of(const struct kl_products *products, uint32_t stack,
                                           uint64_t bytes);
uint64_t kl_key_of_sizes(const struct kl_stack_product *shape);

/* The module that was running. In a backward pass, that is the one whose forward made the node. */
struct kl_module_path kl_module_that_made(const struct kl_products *products, uint32_t stack,
                                          uint64_t bytes);

#endif

#include "decoder/model/memory/products.h"

struct known_product {
    uint64_t key;
    const struct kl_stack_product *shape; /* NULL if there are several, but for their order */
    struct kl_module_path path;
    bool is_seen;
    bool has_orders;
    bool makes_node;
};

static uint64_t key_of(uint32_t stack, uint64_t bytes)
{
    return kl_hash_mix(kl_hash_mix(0, stack), bytes);
}

uint64_t kl_key_of_sizes(const struct kl_stack_product *shape)
{
    uint64_t key = 0;
    for (unsigned axis = 0; axis < shape->rank; axis++)
        key += kl_hash_mix(1, shape->size[axis]);
    return key;
}

static void add(const struct kl_names *names, struct known_product *known,
                const struct kl_stack_product *made)
{
    struct kl_module_path path = kl_path_of_module(names, made->module);
    if (path.depth)
        known->path = known->path.module ? kl_common_path(names, known->path, path) : path;
    if (!known->is_seen)
        known->shape = made;
    if (known->shape && (known->shape->type != made->type ||
                         kl_key_of_sizes(known->shape) != kl_key_of_sizes(made)))
        known->shape = NULL;
    known->has_orders |=
        known->shape && memcmp(known->shape->size, made->size, sizeof made->size) != 0;
    known->is_seen = true;
    known->makes_node |= made->product == KL_MADE_NODE;
}

void kl_products_index(struct kl_products *products, const struct kl_names *names)
{
    *products = (struct kl_products){names, KL_TABLE_OF(struct known_product),
                                     KL_TABLE_OF(struct known_product)};
    for (size_t index = 0; index < names->products.count; index++) {
        const struct kl_stack_product *made = &names->products.item[index];
        uint64_t bytes = made->product == KL_MADE_TENSOR ? kl_element_bytes(made->type) : 0;
        for (unsigned axis = 0; axis < made->rank; axis++)
            bytes *= made->size[axis];
        add(names, kl_table_get(&products->by_stack, made->stack), made);
        if (bytes)
            add(names, kl_table_get(&products->by_size, key_of(made->stack, bytes)), made);
    }
}

void kl_products_free(struct kl_products *products)
{
    kl_table_free(&products->by_stack);
    kl_table_free(&products->by_size);
}

bool kl_makes_node(const struct kl_products *products, uint32_t stack)
{
    const struct known_product *known = kl_table_find(&products->by_stack, stack);
    return known && known->makes_node;
}

static const struct known_product *find_sized(const struct kl_products *products, uint32_t stack,
                                              uint64_t bytes)
{
    return kl_table_find(&products->by_size, key_of(stack, bytes));
}

bool kl_makes_tensor(const struct kl_products *products, uint32_t stack, uint64_t bytes)
{
    return find_sized(products, stack, bytes) != NULL;
}

const struct kl_stack_product *kl_shape_of(const struct kl_products *products, uint32_t stack,
                                           uint64_t bytes)
{
    const struct known_product *known = find_sized(products, stack, bytes);
    return known && !known->has_orders ? known->shape : NULL;
}

const struct kl_stack_product *kl_sizes_of(const struct kl_products *products, uint32_t stack,
                                           uint64_t bytes)
{
    const struct known_product *known = find_sized(products, stack, bytes);
    return known ? known->shape : NULL;
}

static uint32_t forward_stack_of(const struct kl_names *names, uint32_t stack)
{
    for (const struct kl_name *frame = NULL; (frame = kl_frame(names, stack));
         stack = frame->frame.caller) {
        if (frame->kind == KL_NAME_BACKWARD_NODE)
            return frame->frame.line;
    }
    return 0;
}

struct kl_module_path kl_module_that_made(const struct kl_products *products, uint32_t stack,
                                          uint64_t bytes)
{
    enum {
        CANDIDATES = 3
    };
    const struct known_product *candidates[CANDIDATES] = {
        find_sized(products, stack, bytes),
        kl_table_find(&products->by_stack, stack),
        kl_table_find(&products->by_stack, forward_stack_of(products->names, stack)),
    };
    for (size_t index = 0; index < CANDIDATES; index++) {
        if (candidates[index] && candidates[index]->path.module)
            return candidates[index]->path;
    }
    return (struct kl_module_path){0};
}

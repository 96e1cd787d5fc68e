#include "decoder/model/memory/role_evidence.h"

#include "decoder/model/stacks/line_totals.h"

enum {
    STATES_PER_PARAMETER = 2,
    /* A KV cache and hidden states come from a stack or two, and a graph from all over a layer. */
    GRAPH_STACKS = 5,
    GRAPH_LAYERS = 3,
};

#define EACH_HELD_BLOCK(roles, name)                                                            \
    for (struct kl_cache_block *name = (struct kl_cache_block *)(roles)->cache->blocks.entries; \
         name && name < (struct kl_cache_block *)(roles)->cache->blocks.entries +               \
                            (roles)->cache->blocks.count;                                       \
         (name)++)                                                                              \
        if ((name)->born && !(name)->freed)

static struct kl_origin origin_of(const struct kl_roles *roles, const struct kl_cache_block *block)
{
    return kl_origin_of_life(roles->origins, block->stack, block->section);
}

static bool is_parameter(const struct kl_roles *roles, const struct kl_cache_block *block)
{
    return block->label ? block->label <= KL_LABEL_FROZEN_PARAMETER + 1
                        : origin_of(roles, block).purpose == KL_FOR_PARAMETERS;
}

static bool has_no_purpose(const struct kl_roles *roles, const struct kl_cache_block *block)
{
    struct kl_origin origin = origin_of(roles, block);
    return !block->label && origin.part == KL_OUTSIDE_PASSES && !origin.builds_graph &&
           (origin.purpose == KL_FOR_COMPUTING || origin.purpose == KL_FOR_CHECKPOINT);
}

static bool has_parameters(const struct kl_roles *roles)
{
    EACH_HELD_BLOCK(roles, block)
    {
        if (!block->label && is_parameter(roles, block))
            return true;
    }
    return roles->has_labels;
}

void kl_find_weight_sizes(struct kl_roles *roles)
{
    bool guesses = !has_parameters(roles);
    EACH_HELD_BLOCK(roles, block)
    {
        if (is_parameter(roles, block) || (guesses && has_no_purpose(roles, block)))
            kl_table_get(&roles->weight_sizes, block->requested_bytes);
    }
}

static struct kl_table count_sizes(const struct kl_roles *roles)
{
    struct kl_table sizes = KL_WEIGHT_SIZES;
    EACH_HELD_BLOCK(roles, block)
    {
        struct kl_weight_size *size = kl_table_get(&sizes, block->requested_bytes);
        struct kl_origin origin = origin_of(roles, block);
        size->parameters += is_parameter(roles, block);
        size->gradients += origin.part == KL_IN_BACKWARD_PASS && !origin.purpose &&
                           (block->requested_bytes != KL_CUBLAS_WORKSPACE_BYTES);
        size->states += origin.purpose == KL_FOR_OPTIMIZER_STATE ||
                        origin.part == KL_IN_OPTIMIZER ||
                        block->label == KL_LABEL_OPTIMIZER_STATE + 1;
        size->loaded += origin.purpose == KL_FOR_CHECKPOINT && !block->label;
    }
    return sizes;
}

/* Gradients that are already freed count only if no stack shows any parameter, since the last
 * temporaries of the pass are among them. */
void kl_label_by_gradients(struct kl_roles *roles)
{
    struct kl_table sizes = count_sizes(roles);
    bool counts_freed = !has_parameters(roles);
    for (size_t index = 0; counts_freed && index < roles->freed.count; index++) {
        const struct kl_life *life = &roles->freed.item[index];
        struct kl_weight_size *size = kl_table_find(&sizes, life->bytes);
        if (size && kl_origin_of_life(roles->origins, life->stack, life->section).part ==
                        KL_IN_BACKWARD_PASS)
            size->gradients++;
    }
    EACH_HELD_BLOCK(roles, block)
    {
        struct kl_weight_size *size = kl_table_find(&sizes, block->requested_bytes);
        if (!has_no_purpose(roles, block) || block->section >= roles->now.first_pass_start)
            continue;
        if (size->parameters < size->gradients) {
            size->parameters++;
            block->label = KL_LABEL_PARAMETER + 1;
            kl_table_get(&roles->weight_sizes, block->requested_bytes);
        } else if (!block->stack && size->states < STATES_PER_PARAMETER * size->gradients) {
            size->states++;
            block->label = KL_LABEL_OPTIMIZER_STATE + 1;
        }
    }
    kl_table_free(&sizes);
    kl_label_loaded_state(roles);
}

void kl_label_loaded_state(struct kl_roles *roles)
{
    struct kl_table sizes = count_sizes(roles);
    EACH_HELD_BLOCK(roles, block)
    {
        struct kl_weight_size *size = kl_table_find(&sizes, block->requested_bytes);
        uint32_t wanted = STATES_PER_PARAMETER * size->parameters;
        if (origin_of(roles, block).purpose != KL_FOR_CHECKPOINT || block->label ||
            size->states >= wanted || size->loaded + size->states < wanted)
            continue;
        size->states++;
        size->loaded--;
        block->label = KL_LABEL_OPTIMIZER_STATE + 1;
    }
    kl_table_free(&sizes);
}

bool kl_seems_to_keep_graph(const struct kl_roles *roles)
{
    const struct kl_names *names = roles->origins->names;
    struct kl_table stacks = KL_STACK_TOTALS;
    unsigned repeated = 0;
    bool saves = false;
    if (kl_has_products(roles->origins->products))
        return false;
    EACH_HELD_BLOCK(roles, block)
    {
        const struct kl_name *frame = kl_frame(names, block->stack);
        if (!frame || origin_of(roles, block).part != KL_IN_FORWARD_PASS ||
            block->section < roles->now.backward_start[0])
            continue;
        double blocks = ++kl_total_for(&stacks, block->stack, 0)->value[0];
        if (blocks != GRAPH_LAYERS)
            continue;
        repeated++;
        saves |=
            kl_frame_means(kl_string(names, frame->frame.file),
                           kl_string(names, frame->frame.function), KL_SAVED_FOR_BACKWARD) != NULL;
    }
    kl_table_free(&stacks);
    return saves || repeated >= GRAPH_STACKS;
}

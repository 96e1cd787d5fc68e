#include "decoder/model/time/graphs.h"

#include <stdlib.h>

enum {
    MAX_GRAPHS = 1 << 14,
    MAX_NODES = 1 << 20,
};

struct number {
    uint64_t key;
    uint64_t value;
};

/* A stream runs its nodes in the order of their capture. So the n-th record of a configuration in
 * one launch is of the n-th node that has it. */
struct configuration {
    uint64_t key;
    KL_LIST(uint32_t) stacks;
    uint32_t correlation;
    size_t matched;
};

void kl_graphs_init(struct kl_graphs *graphs, const struct kl_names *names)
{
    *graphs = (struct kl_graphs){names, .by_template = KL_TABLE_OF(struct number),
                                 .by_identity = KL_TABLE_OF(struct number),
                                 .generations = KL_TABLE_OF(struct number)};
}

void kl_graphs_free(struct kl_graphs *graphs)
{
    for (size_t index = 0; index < graphs->captured.count; index++) {
        struct kl_graph *graph = &graphs->captured.item[index];
        for (size_t each = 0; each < graph->configurations.count; each++)
            free(((struct configuration *)kl_table_at(&graph->configurations, each))->stacks.item);
        kl_table_free(&graph->configurations);
        kl_table_free(&graph->nodes);
    }
    free(graphs->captured.item);
    kl_table_free(&graphs->by_template);
    kl_table_free(&graphs->by_identity);
    kl_table_free(&graphs->generations);
}

static uint64_t *number_at(struct kl_table *numbers, uint64_t key)
{
    return &((struct number *)kl_table_get(numbers, key))->value;
}

static uint64_t number_of(const struct kl_table *numbers, uint64_t key)
{
    const struct number *number = kl_table_find(numbers, key);
    return number ? number->value : 0;
}

uint64_t kl_graph_identity(const struct kl_graphs *graphs, uint64_t executable)
{
    return kl_hash_mix(number_of(&graphs->generations, executable) << 48, executable);
}

/* A record does not say which of two open captures its work joined. */
void kl_graphs_take_call(struct kl_graphs *graphs, const struct kl_record *record)
{
    uint64_t template = record->field[KL_GRAPH_TEMPLATE];
    if (record->op == KL_GRAPH_BEGIN_CAPTURE) {
        graphs->is_capturing = !graphs->open_captures++ && graphs->captured.count < MAX_GRAPHS;
        if (graphs->is_capturing)
            *KL_PUSH(&graphs->captured) = (struct kl_graph){KL_TABLE_OF(struct kl_graph_node),
                                                            KL_TABLE_OF(struct configuration)};
    } else if (record->op == KL_GRAPH_END_CAPTURE) {
        *number_at(&graphs->by_template, template) =
            graphs->is_capturing ? graphs->captured.count : 0;
        graphs->open_captures -= graphs->open_captures > 0;
        graphs->is_capturing = false;
    } else if (record->op == KL_GRAPH_INSTANTIATE) {
        uint64_t executable = record->field[KL_GRAPH_EXECUTABLE];
        ++*number_at(&graphs->generations, executable);
        *number_at(&graphs->by_identity, kl_graph_identity(graphs, executable)) =
            number_of(&graphs->by_template, template);
    }
}

uint64_t kl_configuration_key(const struct kl_names *names, const struct kl_call_key *name)
{
    const struct kl_name *kernel =
        name->role == KL_ROLE_KERNEL ? kl_name(names, name->what, KL_NAME_KERNEL) : NULL;
    uint64_t what = (uint64_t)name->role << 32 | (kernel ? kernel->kernel.name : 0);
    return kl_hash_mix(kl_hash_mix(kl_hash_mix(0, what), name->size), name->block);
}

void kl_graphs_take_node(struct kl_graphs *graphs, struct kl_call_key name)
{
    graphs->is_capturing &= graphs->node_count < MAX_NODES;
    if (!graphs->is_capturing)
        return;
    struct kl_graph *graph = &graphs->captured.item[graphs->captured.count - 1];
    name.traits |= KL_IN_GRAPH;
    struct kl_graph_node *node = kl_table_get(&graph->nodes, kl_hash_of_call(&name));
    node->name = name;
    node->count++;
    struct configuration *configuration =
        kl_table_get(&graph->configurations, kl_configuration_key(graphs->names, &name));
    *KL_PUSH(&configuration->stacks) = name.stack;
    graphs->node_count++;
}

struct kl_graph *kl_graph_of(const struct kl_graphs *graphs, uint64_t identity)
{
    uint64_t number = number_of(&graphs->by_identity, identity);
    return number ? &graphs->captured.item[number - 1] : NULL;
}

void kl_graph_match_node(struct kl_graphs *graphs, uint64_t identity, uint32_t correlation,
                         struct kl_call_key *name)
{
    struct kl_graph *graph = kl_graph_of(graphs, identity);
    struct configuration *configuration =
        graph ? kl_table_find(&graph->configurations, kl_configuration_key(graphs->names, name))
              : NULL;
    if (!configuration)
        return;
    if (configuration->correlation != correlation)
        configuration->matched = 0;
    configuration->correlation = correlation;
    uint32_t stack =
        configuration->stacks.item[configuration->matched++ % configuration->stacks.count];
    name->stack = stack ? stack : name->stack;
}

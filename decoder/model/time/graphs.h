/* The work that was captured into each of a GPU's CUDA graphs. For this folder alone. */
#ifndef KL_MODEL_TIME_GRAPHS_H
#define KL_MODEL_TIME_GRAPHS_H

#include "decoder/model/time/call_groups.h"

/* The nodes that were captured by one call, in any layer or iteration. */
struct kl_graph_node {
    uint64_t key;
    struct kl_call_key name;
    uint32_t count;
};

struct kl_graph {
    struct kl_table nodes;
    struct kl_table configurations; /* see graphs.c */
};

struct kl_graphs {
    const struct kl_names *names;
    KL_LIST(struct kl_graph) captured;
    size_t node_count;
    unsigned open_captures;
    bool is_capturing; /* into the last of those, and no other capture is open */
    struct kl_table by_template;
    struct kl_table by_identity;
    struct kl_table generations;
};

void kl_graphs_init(struct kl_graphs *graphs, const struct kl_names *names);
void kl_graphs_free(struct kl_graphs *graphs);

/* A capture begins or ends, or a graph is instantiated. */
void kl_graphs_take_call(struct kl_graphs *graphs, const struct kl_record *record);
void kl_graphs_take_node(struct kl_graphs *graphs, struct kl_call_key name);

/* The `what` of a graph's launch. A destroyed graph's handle may be given to another. */
uint64_t kl_graph_identity(const struct kl_graphs *graphs, uint64_t executable);

/* NULL if its capture was not seen. */
struct kl_graph *kl_graph_of(const struct kl_graphs *graphs, uint64_t identity);

/* Gives one of CUPTI's records of a launch the stack that captured its node, if that is known. */
void kl_graph_match_node(struct kl_graphs *graphs, uint64_t identity, uint32_t correlation,
                         struct kl_call_key *name);

/* The same for work that differs only in its stack, and in who reported its kernel. */
uint64_t kl_configuration_key(const struct kl_names *names, const struct kl_call_key *name);

#endif

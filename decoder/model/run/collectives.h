/* A process's latest collectives, for comparing with the other ranks'. */
#ifndef KL_MODEL_RUN_COLLECTIVES_H
#define KL_MODEL_RUN_COLLECTIVES_H

#include "decoder/base/table.h"
#include "decoder/read/trace.h"
#include "libkernalin/format/failure.h"

#define KL_NCCL_OP_NAMES                                                                         \
    "all_reduce", "all_gather", "reduce_scatter", "reduce", "broadcast", "all_to_all", "gather", \
        "scatter", "send", "recv", "abort"

enum {
    KL_KEPT_COLLECTIVES = 1024, /* no rank's CPU gets further ahead of its GPU */
    /* The communicator of those that are known only by their launch: other libraries' kernels,
     * graphs that hold a collective, and NCCL's kernels where its calls were not recorded. They are
     * numbered from the first event. A recorded id is odd. */
    KL_BY_LAUNCH = 2,
};

struct kl_collective {
    uint64_t communicator;
    uint64_t number;
    uint64_t bytes;
    int64_t ns;
    uint32_t stack;
    uint32_t kernel; /* by launch; 0 for a graph */
    uint32_t root;
    uint32_t ranks; /* in the communicator; 0 if unknown */
    uint8_t op;
    uint8_t type;
};

struct kl_collectives {
    struct kl_collective *ring; /* NULL until there is one */
    uint64_t count;
    struct kl_table latest; /* by communicator, however long ago */
    uint64_t launched;
    bool has_nccl_calls;
    bool communicates;
    uint32_t world_size; /* of the largest communicator; 0 if unknown */
    uint32_t world_rank;

    struct kl_table graphs; /* templates and executables, and whether each holds a collective */
    bool capture_has_one;
    bool replays_collectives;
    bool replays_unseen_graphs; /* whose capture is not in the trace */
};

void kl_collectives_init(struct kl_collectives *collectives);
void kl_collectives_free(struct kl_collectives *collectives);

void kl_collectives_call(struct kl_collectives *collectives, const struct kl_event *nccl_call);

/* Takes the launch of a collective kernel, captured or not. */
void kl_collectives_kernel(struct kl_collectives *collectives, const struct kl_names *names,
                           const struct kl_event *launch, uint32_t stack);

/* Takes any graph call that succeeded. Returns whether it replays a collective. */
bool kl_collectives_graph(struct kl_collectives *collectives, const struct kl_event *call);

/* Oldest first, with each communicator's latest. The caller frees the array. */
struct kl_collective *kl_collectives_in_order(const struct kl_collectives *collectives,
                                              size_t *count);

#endif

#include "decoder/model/run/collectives.h"

#include <stdlib.h>

struct graph {
    uint64_t key;
    bool holds_collective;
};

void kl_collectives_init(struct kl_collectives *collectives)
{
    *collectives = (struct kl_collectives){.latest = KL_TABLE_OF(struct kl_collective),
                                           .graphs = KL_TABLE_OF(struct graph)};
}

void kl_collectives_free(struct kl_collectives *collectives)
{
    free(collectives->ring);
    kl_table_free(&collectives->latest);
    kl_table_free(&collectives->graphs);
}

static void add(struct kl_collectives *collectives, struct kl_collective collective)
{
    if (!collectives->ring)
        collectives->ring = kl_new(KL_KEPT_COLLECTIVES, sizeof *collectives->ring);
    collectives->ring[collectives->count++ % KL_KEPT_COLLECTIVES] = collective;
    *(struct kl_collective *)kl_table_get(&collectives->latest, collective.communicator) =
        collective;
}

/* A call that NCCL refused has no number after all. */
static void take_back(struct kl_collectives *collectives, const struct kl_record *call)
{
    struct kl_collective *last =
        collectives->count ? &collectives->ring[(collectives->count - 1) % KL_KEPT_COLLECTIVES]
                           : NULL;
    if (!last || last->communicator != call->field[KL_NCCL_COMMUNICATOR] ||
        last->number != call->field[KL_NCCL_NUMBER])
        return;
    struct kl_collective *latest = kl_table_find(&collectives->latest, last->communicator);
    if (latest)
        kl_table_remove(&collectives->latest, latest);
    last->number = 0;
}

static uint64_t bytes_of(const struct kl_record *call)
{
    static const uint8_t type_bytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
    uint64_t type = call->field[KL_NCCL_TYPE];
    return call->field[KL_NCCL_COUNT] * (type < KL_COUNT(type_bytes) ? type_bytes[type] : 1);
}

void kl_collectives_call(struct kl_collectives *collectives, const struct kl_event *nccl_call)
{
    const struct kl_record *record = &nccl_call->record;
    uint32_t ranks = (uint32_t)record->field[KL_NCCL_SIZE];
    if (record->op > KL_NCCL_RECEIVE || ranks == 1)
        return;
    collectives->has_nccl_calls = collectives->communicates = true;
    if (ranks > collectives->world_size) {
        collectives->world_size = ranks;
        collectives->world_rank = (uint32_t)record->field[KL_NCCL_RANK];
    }
    if (record->result)
        take_back(collectives, record);
    else if (record->field[KL_NCCL_NUMBER] && record->field[KL_NCCL_COMMUNICATOR] % 2)
        add(collectives, (struct kl_collective){
                             .communicator = record->field[KL_NCCL_COMMUNICATOR],
                             .number = record->field[KL_NCCL_NUMBER],
                             .bytes = bytes_of(record),
                             .ns = nccl_call->ns,
                             .stack = record->stack,
                             .root = (uint32_t)record->field[KL_NCCL_PEER],
                             .ranks = ranks,
                             .op = record->op,
                             .type = (uint8_t)record->field[KL_NCCL_TYPE],
                         });
}

static void add_launch(struct kl_collectives *collectives, const struct kl_event *launch,
                       uint32_t stack, uint32_t kernel)
{
    add(collectives, (struct kl_collective){KL_BY_LAUNCH, ++collectives->launched, .ns = launch->ns,
                                            .stack = stack, .kernel = kernel});
}

void kl_collectives_kernel(struct kl_collectives *collectives, const struct kl_names *names,
                           const struct kl_event *launch, uint32_t stack)
{
    uint32_t kernel = (uint32_t)launch->record.field[KL_LAUNCH_KERNEL];
    collectives->communicates = true;
    if (launch->record.flags & KL_CAPTURED)
        collectives->capture_has_one = true;
    else if (!kl_launch_means(names, kernel, KL_POINT_TO_POINT) &&
             !(collectives->has_nccl_calls && kl_launch_means(names, kernel, KL_NCCL_KERNEL)))
        add_launch(collectives, launch, stack, kernel);
}

static void describe_graph(struct kl_collectives *collectives, uint64_t handle, bool holds_one)
{
    ((struct graph *)kl_table_get(&collectives->graphs, handle))->holds_collective = holds_one;
}

bool kl_collectives_graph(struct kl_collectives *collectives, const struct kl_event *call)
{
    const struct kl_record *record = &call->record;
    uint64_t source =
        record->field[record->op == KL_GRAPH_INSTANTIATE ? KL_GRAPH_TEMPLATE : KL_GRAPH_EXECUTABLE];
    struct graph *graph = kl_table_find(&collectives->graphs, source);
    bool holds_one = graph && graph->holds_collective;
    if (record->op == KL_GRAPH_END_CAPTURE) {
        describe_graph(collectives, record->field[KL_GRAPH_TEMPLATE], collectives->capture_has_one);
        collectives->capture_has_one = false;
    } else if (record->op == KL_GRAPH_INSTANTIATE) {
        describe_graph(collectives, record->field[KL_GRAPH_EXECUTABLE], holds_one);
    } else if (record->op == KL_GRAPH_LAUNCH) {
        collectives->replays_unseen_graphs |= !graph;
        collectives->replays_collectives |= holds_one;
        if (holds_one)
            add_launch(collectives, call, record->stack, 0);
        return holds_one;
    }
    return false;
}

static int oldest_first(const void *left, const void *right)
{
    const struct kl_collective *one = left;
    const struct kl_collective *other = right;
    int order = KL_DESCENDING(other->ns, one->ns);
    return order ? order : KL_DESCENDING(other->number, one->number);
}

struct kl_collective *kl_collectives_in_order(const struct kl_collectives *collectives,
                                              size_t *count)
{
    size_t kept =
        collectives->count < KL_KEPT_COLLECTIVES ? collectives->count : KL_KEPT_COLLECTIVES;
    struct kl_collective *all = kl_new(kept + collectives->latest.count + 1, sizeof *all);
    int64_t oldest_ns = INT64_MAX;
    *count = 0;
    for (size_t index = 0; index < kept; index++) {
        all[*count] = collectives->ring[index];
        oldest_ns = all[*count].ns < oldest_ns ? all[*count].ns : oldest_ns;
        *count += all[*count].number != 0;
    }
    for (size_t index = 0; index < collectives->latest.count; index++) {
        all[*count] = *(const struct kl_collective *)kl_table_at(&collectives->latest, index);
        *count += all[*count].ns < oldest_ns;
    }
    kl_sort(all, *count, sizeof *all, oldest_first);
    return all;
}

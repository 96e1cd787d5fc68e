#include "decoder/model/memory/roles.h"

#include <stdlib.h>

#include "decoder/model/memory/replay_script.h"
#include "decoder/model/memory/role_evidence.h"
#include "decoder/model/memory/usage_series.h"

enum {
    /* So many frees at once, at the end of a forward pass, are its graph being dropped. */
    GRAPH_FREES = 16,
    /* Allocator events. With no passes to go by, a tensor that lives longer is no temporary. */
    LONG_LIFE = 4096,
};

/* Where the job was when a tensor's life ended, and how it ended. */
struct ending {
    const struct kl_loop_position *at;
    bool is_in_backward;
    bool ends_section;
    bool ends_backward;
    bool drops_graph;
    bool is_last; /* no allocation follows */
    bool is_cut;  /* by a failure or the end of the events, so its own end is unknown */
};

struct pass_start {
    uint64_t stack;
    uint32_t section;
};

void kl_roles_init(struct kl_roles *roles, struct kl_origins *origins, struct kl_cache *cache,
                   struct kl_spool *spool)
{
    *roles = (struct kl_roles){origins,
                               cache,
                               spool,
                               .now.section = 1,
                               .weight_sizes = KL_WEIGHT_SIZES,
                               .pass_starts = KL_TABLE_OF(struct pass_start)};
    cache->roles = roles;
}

void kl_roles_free(struct kl_roles *roles)
{
    free(roles->freed.item);
    kl_table_free(&roles->weight_sizes);
    kl_table_free(&roles->pass_starts);
}

static unsigned starts_since(const uint32_t start[2], uint32_t section)
{
    return (start[0] > section) + (start[1] > section);
}

static bool has_weight_size(const struct kl_roles *roles, const struct kl_life *life)
{
    return kl_table_find(&roles->weight_sizes, life->bytes) != NULL;
}

static bool is_workspace(const struct kl_roles *roles, const struct kl_life *life,
                         struct kl_origin origin, const struct ending *end)
{
    const struct kl_products *products = roles->origins->products;
    if (life->freed || !kl_workspace_kind(life->bytes) || origin.part == KL_IN_OPTIMIZER)
        return false;
    if (kl_has_products(products))
        return !kl_makes_tensor(products, life->stack, life->bytes);
    if (origin.part != KL_IN_BACKWARD_PASS)
        return life->is_workspace;
    return !has_weight_size(roles, life) || ((life->is_workspace || roles->frees_gradients) &&
                                             starts_since(end->at->backward_start, life->section));
}

/* Nothing may show the end of a backward pass before zero_grad() frees its gradients. */
static enum kl_memory_role role_from_backward(const struct kl_roles *roles,
                                              const struct kl_life *life, struct kl_origin origin,
                                              const struct ending *end)
{
    unsigned later_passes = starts_since(end->at->backward_start, life->section);
    if (!later_passes && end->is_in_backward)
        return (end->ends_backward || end->is_cut) && has_weight_size(roles, life) ? KL_GRADIENTS
                                                                                   : KL_TEMPORARIES;
    return later_passes < 2 || origin.moves_weights || has_weight_size(roles, life)
               ? KL_GRADIENTS
               : KL_OTHER_TENSORS;
}

static enum kl_memory_role role_without_backward(const struct kl_life *life,
                                                 struct kl_origin origin, const struct ending *end)
{
    bool is_forward = origin.part == KL_IN_FORWARD_PASS;
    bool in_graph = origin.builds_graph || (is_forward && end->at->keeps_graph);
    unsigned passes = starts_since(end->at->pass_start, life->section);
    if (in_graph && (passes || end->is_cut || end->drops_graph))
        return KL_ACTIVATIONS;
    if (is_forward)
        return passes ? KL_OTHER_TENSORS : KL_TEMPORARIES;
    bool has_passes = end->at->first_pass_start && end->at->first_pass_start <= life->section;
    bool stays = (end->is_cut || end->is_last) && !has_passes;
    bool lasts = !end->at->first_pass_start && life->freed - life->born > LONG_LIFE;
    return passes > 1 || stays || lasts ? KL_OTHER_TENSORS : KL_TEMPORARIES;
}

/* A graph may outlast other graphs' backward passes, as in a GAN or a pipeline. What was made
 * before the first pass and is there to the end is data. */
static enum kl_memory_role role_from_forward(const struct kl_life *life, struct kl_origin origin,
                                             const struct ending *end)
{
    unsigned backwards = starts_since(end->at->backward_start, life->section);
    bool in_model = origin.part == KL_IN_FORWARD_PASS || origin.builds_graph;
    bool is_open = end->is_cut || end->is_last;
    if (!backwards)
        return role_without_backward(life, origin, end);
    if (backwards > 1)
        return in_model && end->is_in_backward && !end->ends_backward && !is_open
                   ? KL_ACTIVATIONS
                   : KL_OTHER_TENSORS;
    return !in_model && is_open && life->section < end->at->first_pass_start ? KL_OTHER_TENSORS
                                                                             : KL_ACTIVATIONS;
}

static enum kl_memory_role role_of(const struct kl_roles *roles, const struct kl_life *life,
                                   const struct ending *end)
{
    static const enum kl_memory_role labelled[KL_LABELS] = {KL_PARAMETERS, KL_PARAMETERS,
                                                            KL_OTHER_TENSORS, KL_OPTIMIZER_STATE};
    static const enum kl_memory_role purposes[] = {
        [KL_FOR_PARAMETERS] = KL_PARAMETERS,
        [KL_FOR_OPTIMIZER_STATE] = KL_OPTIMIZER_STATE,
        [KL_FOR_BUCKETS] = KL_OTHER_TENSORS,
        [KL_FOR_CHECKPOINT] = KL_OTHER_TENSORS,
    };
    struct kl_origin origin = kl_origin_of_life(roles->origins, life->stack, life->section);
    bool outlives_section = life->section != end->at->section;
    if (life->label)
        return labelled[life->label - 1];
    if (origin.purpose != KL_FOR_COMPUTING)
        return outlives_section || end->ends_section || end->is_cut ? purposes[origin.purpose]
                                                                    : KL_TEMPORARIES;
    if (is_workspace(roles, life, origin, end))
        return KL_OTHER_TENSORS;
    if (origin.part == KL_IN_BACKWARD_PASS)
        return role_from_backward(roles, life, origin, end);
    if (origin.part == KL_IN_OPTIMIZER)
        return outlives_section ? KL_OPTIMIZER_STATE : KL_TEMPORARIES;
    if (origin.moves_weights)
        return KL_TEMPORARIES;
    if (origin.part == KL_IN_RECOMPUTATION)
        return outlives_section || end->is_cut ? KL_ACTIVATIONS : KL_TEMPORARIES;
    return role_from_forward(life, origin, end);
}

static struct ending cut_at(const struct kl_loop_position *at)
{
    return (struct ending){at, .is_in_backward = kl_is_in_backward(at->part), .is_cut = true};
}

static void count_if_recomputed(struct kl_roles *roles, const struct kl_life *life)
{
    if (kl_origin_of_life(roles->origins, life->stack, life->section).part != KL_IN_RECOMPUTATION)
        return;
    roles->recomputed_bytes += life->bytes;
    if (roles->recomputed_bytes > roles->most_recomputed_bytes)
        roles->most_recomputed_bytes = roles->recomputed_bytes;
}

static void settle(struct kl_roles *roles, const struct kl_life *life, struct ending end)
{
    struct kl_cache *cache = roles->cache;
    uint64_t freed = life->freed ? life->freed : cache->ordinal;
    if (life->born < roles->failure_ordinal && freed > roles->failure_ordinal)
        end = cut_at(&roles->at_failure);
    enum kl_memory_role role = role_of(roles, life, &end);
    roles->frees_gradients |= role == KL_GRADIENTS && !end.is_cut && !end.is_last;
    if (role == KL_ACTIVATIONS)
        count_if_recomputed(roles, life);
    if (role != KL_TEMPORARIES && life->number)
        kl_spool_put(roles->spool, ((uint64_t)life->number << KL_SCRIPT_ROLE_BITS | life->label)
                                           << KL_SCRIPT_ROLE_BITS |
                                       role);
    if (cache->series)
        kl_usage_add_role(cache->series, life->born, freed, role, life->bytes);
    if (life->born > cache->latest_mark)
        return;
    for (struct kl_moment *moment = cache->moment; moment < cache->moment + KL_MOMENTS; moment++) {
        if (life->born <= moment->ordinal && moment->ordinal < freed)
            *KL_PUSH(&moment->tensors) = (struct kl_held_tensor){
                life->bytes,
                life->stack,
                life->module,
                role,
                life->label,
                (uint8_t)starts_since(end.at->backward_start, life->section),
                end.at->repeat_start > life->section};
    }
}

static void settle_freed(struct kl_roles *roles, struct ending end)
{
    for (size_t index = 0; index < roles->freed.count; index++)
        settle(roles, &roles->freed.item[index], end);
    roles->freed.count = 0;
}

/* Looking through every block is worth it only now and then. */
static bool samples_backward(const struct kl_roles *roles)
{
    return (roles->backwards & (roles->backwards - 1)) == 0;
}

static void note_start(uint32_t start[2], uint32_t section)
{
    start[1] = start[0];
    start[0] = section;
}

/* The events may begin in the middle of a section, whose earlier blocks are then part of it. */
static void adopt_older_blocks(struct kl_roles *roles)
{
    const struct kl_table *blocks = &roles->cache->blocks;
    for (size_t index = 0; index < blocks->count; index++) {
        struct kl_cache_block *block = kl_table_at(blocks, index);
        struct kl_origin origin = kl_origin_of_life(roles->origins, block->stack, block->section);
        if (origin.part == roles->now.part && origin.part >= KL_IN_BACKWARD_PASS && !origin.purpose)
            block->section = roles->now.section;
    }
}

/* Another thread's allocation does not end a backward pass, where marks say when one begins. */
static void enter_section(struct kl_roles *roles, struct kl_origin origin, bool is_mark,
                          bool begins_pass)
{
    struct kl_loop_position before = roles->now;
    struct kl_loop_position *now = &roles->now;
    bool was_in_backward = kl_is_in_backward(before.part);
    bool is_in_backward = kl_is_in_backward(origin.part);
    bool begins_backward =
        is_in_backward &&
        (is_mark || !roles->backwards || (!was_in_backward && !roles->origins->marks_backward));
    bool stays_in_backward = is_in_backward && !begins_backward;
    bool ends_backward = was_in_backward && !stays_in_backward;
    if (ends_backward && !roles->has_labels && samples_backward(roles))
        kl_label_by_gradients(roles);
    settle_freed(roles, (struct ending){
                            &before,
                            .is_in_backward = was_in_backward || stays_in_backward,
                            .ends_section = true,
                            .ends_backward = ends_backward,
                            .drops_graph = !is_in_backward && roles->freed.count >= GRAPH_FREES,
                        });
    now->section++;
    now->part = origin.part;
    now->purpose = origin.purpose;
    if (begins_backward || (begins_pass && origin.part == KL_IN_FORWARD_PASS)) {
        note_start(now->pass_start, now->section);
        now->first_pass_start = now->first_pass_start ? now->first_pass_start : now->section;
    }
    if (begins_backward) {
        note_start(now->backward_start, now->section);
        roles->backwards++;
        roles->recomputed_bytes = 0;
        if (samples_backward(roles))
            kl_find_weight_sizes(roles);
    }
    if (begins_backward || is_mark)
        roles->failure_ordinal = 0;
    if (!roles->has_begun && !is_mark)
        adopt_older_blocks(roles);
    roles->has_begun = true;
}

/* Most tensors are made and freed within a section, and no moment or chart has them. */
static inline void settle_within_section(struct kl_roles *roles)
{
    uint64_t plain_after = roles->cache->series ? UINT64_MAX : roles->cache->latest_mark;
    for (size_t index = 0; index < roles->freed.count; index++) {
        const struct kl_life *life = &roles->freed.item[index];
        if (life->section != roles->now.section || life->born <= plain_after || life->label ||
            life->freed - life->born > LONG_LIFE)
            settle(
                roles, life,
                (struct ending){&roles->now, .is_in_backward = kl_is_in_backward(roles->now.part)});
    }
    roles->freed.count = 0;
}

/* A job may call several models in turn, so only a pass from the same stack repeats another. */
static void note_pass(struct kl_roles *roles, uint32_t stack)
{
    struct pass_start *earlier = kl_table_get(&roles->pass_starts, stack);
    if (earlier->section > roles->now.backward_start[0])
        roles->now.repeat_start = roles->now.section + 1;
    earlier->section = roles->now.section + 1;
}

void kl_roles_note_allocation(struct kl_roles *roles, struct kl_cache_block *block, uint64_t passes)
{
    struct kl_origin origin = kl_origin_of(roles->origins, block->stack);
    bool begins_pass = origin.part == KL_IN_FORWARD_PASS && passes != roles->passes;
    bool is_shed = !block->stack && roles->origins->marks_backward;
    if (roles->may_retry) {
        roles->may_retry = false;
        roles->failure_ordinal = 0;
    }
    if (begins_pass) {
        roles->passes = passes;
        note_pass(roles, block->stack);
    }
    if (!roles->has_begun || begins_pass ||
        (!is_shed && (origin.part != roles->now.part || origin.purpose != roles->now.purpose)))
        enter_section(roles, origin, false, begins_pass);
    else
        settle_within_section(roles);
    block->section = roles->now.section;
}

/* A backward pass may start others within itself, as a reentrant checkpoint does. */
void kl_roles_note_mark(struct kl_roles *roles, const struct kl_record *mark)
{
    bool is_backward = mark->op == KL_MARK_BACKWARD;
    if (!mark->stack || !kl_is_in_backward(kl_origin_of(roles->origins, mark->stack).part))
        enter_section(
            roles, (struct kl_origin){.part = is_backward ? KL_IN_BACKWARD_PASS : KL_IN_OPTIMIZER},
            true, false);
}

/* The exception of a failure leaves the step too. */
void kl_roles_end_step(struct kl_roles *roles)
{
    if (roles->now.part == KL_IN_OPTIMIZER)
        enter_section(roles, (struct kl_origin){0}, false, false);
}

void kl_roles_note_failure(struct kl_roles *roles, uint32_t stack, bool is_final)
{
    struct kl_origin origin = kl_origin_of(roles->origins, stack);
    if (!is_final && roles->failure_ordinal && !roles->may_retry)
        return;
    if (stack && (origin.part != roles->now.part || origin.purpose != roles->now.purpose))
        enter_section(roles, origin, false, false);
    else
        settle_within_section(roles);
    roles->at_failure = roles->now;
    roles->failure_ordinal = roles->cache->ordinal;
    roles->may_retry = !is_final;
    if (!is_final)
        return;
    roles->at_failure.keeps_graph = kl_seems_to_keep_graph(roles);
    if (!roles->has_state_labels)
        kl_label_loaded_state(roles);
}

void kl_roles_label(struct kl_roles *roles, const struct kl_record *label)
{
    struct kl_cache_block *block = kl_table_find(&roles->cache->blocks, label->field[KL_ADDRESS]);
    if (!block || block->freed || label->op >= KL_LABELS ||
        (block->label && !kl_label_replaces(label, block->label - 1U)))
        return;
    block->label = (label->op + 1U) & 7U;
    block->module = label->field[KL_LABEL_MODULE] & KL_MAX_NAME_ID;
    roles->has_labels = true;
    roles->has_state_labels |= label->op == KL_LABEL_OPTIMIZER_STATE;
}

void kl_roles_settle_all(struct kl_roles *roles)
{
    const struct kl_table *blocks = &roles->cache->blocks;
    bool is_in_backward = kl_is_in_backward(roles->now.part);
    if (is_in_backward && !roles->has_labels && !roles->failure_ordinal)
        kl_label_by_gradients(roles);
    settle_freed(roles, (struct ending){&roles->now, is_in_backward, .ends_section = true,
                                        .ends_backward = is_in_backward,
                                        .drops_graph = roles->freed.count >= GRAPH_FREES,
                                        .is_last = true});
    roles->now.keeps_graph = kl_seems_to_keep_graph(roles);
    for (size_t index = 0; index < blocks->count; index++) {
        struct kl_life life = kl_life_of(kl_table_at(blocks, index));
        if (life.born && !life.freed)
            settle(roles, &life, cut_at(&roles->now));
    }
    roles->now.keeps_graph = false;
}

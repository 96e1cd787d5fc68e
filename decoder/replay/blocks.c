#include "decoder/replay/blocks.h"

#include "decoder/replay/free_lists.h"

enum {
    BLOCKS_PER_BATCH = 512
};

struct kl_replay_block *kl_store_new_block(struct kl_block_store *store,
                                           struct kl_replay_block value)
{
    if (!store->spare) {
        struct kl_replay_block *batch =
            kl_arena_new(&store->arena, BLOCKS_PER_BATCH * sizeof *batch);
        for (size_t index = BLOCKS_PER_BATCH; index--;)
            kl_store_drop_block(store, &batch[index]);
    }
    struct kl_replay_block *block = store->spare;
    store->spare = block->next;
    *block = value;
    return block;
}

struct kl_replay_block *kl_cut_front(struct kl_block_store *store, struct kl_replay_block *block,
                                     uint64_t bytes)
{
    struct kl_replay_block *front = kl_store_new_block(store, *block);
    front->bytes = bytes;
    front->next = block;
    if (front->previous)
        front->previous->next = front;
    block->previous = front;
    block->address += bytes;
    block->bytes -= bytes;
    return front;
}

struct kl_replay_block *kl_cut_back(struct kl_block_store *store, struct kl_replay_block *block,
                                    uint64_t bytes)
{
    struct kl_replay_block *back = kl_store_new_block(store, *block);
    back->address += bytes;
    back->bytes -= bytes;
    back->previous = block;
    if (back->next)
        back->next->previous = back;
    block->next = back;
    block->bytes = bytes;
    return back;
}

static inline bool can_join(const struct kl_replay_block *block,
                            const struct kl_replay_block *neighbour)
{
    return neighbour && !neighbour->in_use && neighbour->is_unmapped == block->is_unmapped;
}

void kl_coalesce(struct kl_block_store *store, struct kl_replay_block *block)
{
    struct kl_replay_block *before = block->previous;
    struct kl_replay_block *after = block->next;
    if (can_join(block, before)) {
        kl_remove_free_block(before);
        block->address = before->address;
        block->bytes += before->bytes;
        block->previous = before->previous;
        if (block->previous)
            block->previous->next = block;
        kl_store_drop_block(store, before);
    }
    if (can_join(block, after)) {
        kl_remove_free_block(after);
        block->bytes += after->bytes;
        block->next = after->next;
        if (block->next)
            block->next->previous = block;
        kl_store_drop_block(store, after);
    }
}

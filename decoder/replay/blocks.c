#include "decoder/replay/blocks.h"

#include "decoder/replay/free_lists.h"

enum {
    PIECES_A_BATCH = 512
};

struct kl_piece *kl_piece_new(struct kl_piece_store *store, struct kl_piece value)
{
    if (!store->spare) {
        struct kl_piece *batch = kl_arena_new(&store->arena, PIECES_A_BATCH * sizeof *batch);
        for (size_t index = PIECES_A_BATCH; index--;)
            kl_piece_drop(store, &batch[index]);
    }
    struct kl_piece *piece = store->spare;
    store->spare = piece->next;
    *piece = value;
    return piece;
}

struct kl_piece *kl_cut_front(struct kl_piece_store *store, struct kl_piece *piece, uint64_t bytes)
{
    struct kl_piece *front = kl_piece_new(store, *piece);
    front->bytes = bytes;
    front->next = piece;
    if (front->previous)
        front->previous->next = front;
    piece->previous = front;
    piece->address += bytes;
    piece->bytes -= bytes;
    return front;
}

struct kl_piece *kl_cut_back(struct kl_piece_store *store, struct kl_piece *piece, uint64_t bytes)
{
    struct kl_piece *back = kl_piece_new(store, *piece);
    back->address += bytes;
    back->bytes -= bytes;
    back->previous = piece;
    if (back->next)
        back->next->previous = back;
    piece->next = back;
    piece->bytes = bytes;
    return back;
}

static inline bool can_join(const struct kl_piece *piece, const struct kl_piece *neighbour)
{
    return neighbour && !neighbour->in_use && neighbour->is_unmapped == piece->is_unmapped;
}

void kl_coalesce(struct kl_piece_store *store, struct kl_piece *piece)
{
    struct kl_piece *before = piece->previous;
    struct kl_piece *after = piece->next;
    if (can_join(piece, before)) {
        kl_remove_free_block(before);
        piece->address = before->address;
        piece->bytes += before->bytes;
        piece->previous = before->previous;
        if (piece->previous)
            piece->previous->next = piece;
        kl_piece_drop(store, before);
    }
    if (can_join(piece, after)) {
        kl_remove_free_block(after);
        piece->bytes += after->bytes;
        piece->next = after->next;
        if (piece->next)
            piece->next->previous = piece;
        kl_piece_drop(store, after);
    }
}

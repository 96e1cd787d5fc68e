#include "decoder/replay/blocks.h"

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

static inline bool comes_before(const struct kl_bin_entry *entry, const struct kl_piece *piece)
{
    const struct kl_piece *other = entry->piece;
    if (entry->bytes != piece->bytes)
        return entry->bytes < piece->bytes;
    return other->serial != piece->serial ? other->serial < piece->serial
                                          : other->address < piece->address;
}

/* Most sizes occur once, so the tie is looked at only where there is one. */
static inline size_t place_of(const struct kl_piece *piece)
{
    const struct kl_bin *bin = piece->bin;
    size_t low = kl_first_fit(bin, piece->bytes);
    if (low == bin->free.count || !comes_before(&bin->free.item[low], piece))
        return low;
    for (size_t high = bin->free.count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        if (comes_before(&bin->free.item[middle], piece))
            low = middle;
        else
            high = middle;
    }
    return low + 1;
}

static void shelve_unmapped(struct kl_piece *piece)
{
    struct kl_bin *bin = piece->bin;
    /* NOLINTNEXTLINE(bugprone-sizeof-expression): a list of pointers */
    struct kl_piece **at = KL_PUSH(&bin->unmapped);
    for (; at > bin->unmapped.item && at[-1]->address > piece->address; at--)
        at[0] = at[-1];
    *at = piece;
}

void kl_shelve(struct kl_piece *piece)
{
    struct kl_bin *bin = piece->bin;
    if (piece->is_unmapped) {
        shelve_unmapped(piece);
        return;
    }
    size_t place = place_of(piece);
    (void)KL_PUSH(&bin->free);
    struct kl_bin_entry *entry = &bin->free.item[place];
    memmove(entry + 1, entry, (bin->free.count - 1 - place) * sizeof *entry);
    *entry = (struct kl_bin_entry){piece->bytes, piece};
}

void kl_unshelve(struct kl_piece *piece)
{
    struct kl_bin *bin = piece->bin;
    size_t place = piece->is_unmapped ? 0 : place_of(piece);
    if (!piece->is_unmapped) {
        while (bin->free.item[place].piece != piece)
            place++;
        kl_take_at(bin, place);
        return;
    }
    while (bin->unmapped.item[place] != piece)
        place++;
    for (bin->unmapped.count--; place < bin->unmapped.count; place++)
        bin->unmapped.item[place] = bin->unmapped.item[place + 1];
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
        kl_unshelve(before);
        piece->address = before->address;
        piece->bytes += before->bytes;
        piece->previous = before->previous;
        if (piece->previous)
            piece->previous->next = piece;
        kl_piece_drop(store, before);
    }
    if (can_join(piece, after)) {
        kl_unshelve(after);
        piece->bytes += after->bytes;
        piece->next = after->next;
        if (piece->next)
            piece->next->previous = piece;
        kl_piece_drop(store, after);
    }
}

/* The blocks of a replayed allocator: each is a piece of a segment, linked to its neighbours, and
 * while it is free it stands in its bin in the order in which best fit meets it. */
#ifndef KL_REPLAY_BLOCKS_H
#define KL_REPLAY_BLOCKS_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "decoder/base/memory.h"

struct kl_piece {
    uint64_t address;
    uint64_t bytes;
    uint64_t serial;      /* goes before the address among blocks of one size; 0 until 2.12 */
    uint64_t idle_since;  /* in searches of its pool, for garbage collection */
    uint64_t range_start; /* if it is expandable; pages are counted from there */
    struct kl_piece *previous;
    struct kl_piece *next;
    struct kl_bin *bin;
    bool in_use;
    bool is_expandable;
    bool is_unmapped;
};

struct kl_bin_entry {
    uint64_t bytes;
    struct kl_piece *piece;
};

/* One stream's share of the small or the large half of one pool. */
struct kl_bin {
    KL_LIST(struct kl_bin_entry) free;
    KL_LIST(struct kl_piece *) unmapped; /* by address */
    uint64_t stream;
    uint32_t pool;
    bool is_small;
};

/* A zeroed one is ready for use. */
struct kl_piece_store {
    struct kl_arena arena;
    struct kl_piece *spare;
};

struct kl_piece *kl_piece_new(struct kl_piece_store *store, struct kl_piece value);

static inline void kl_piece_drop(struct kl_piece_store *store, struct kl_piece *piece)
{
    piece->next = store->spare;
    store->spare = piece;
}

static inline bool kl_is_split(const struct kl_piece *piece)
{
    return piece->previous || piece->next;
}

/* The place of the first free block of at least this size. */
static inline size_t kl_first_fit(const struct kl_bin *bin, uint64_t bytes)
{
    const struct kl_bin_entry *first = bin->free.item;
    size_t low = 0;
    size_t count = bin->free.count;
    for (; count > 1; count -= count / 2)
        low += first[low + count / 2 - 1].bytes < bytes ? count / 2 : 0;
    return low + (count && first[low].bytes < bytes);
}

static inline struct kl_piece *kl_take_at(struct kl_bin *bin, size_t place)
{
    struct kl_bin_entry *entry = &bin->free.item[place];
    struct kl_piece *piece = entry->piece;
    memmove(entry, entry + 1, (--bin->free.count - place) * sizeof *entry);
    return piece;
}

/* Into or out of the list of its bin that suits it, mapped or not. */
void kl_shelve(struct kl_piece *piece);
void kl_unshelve(struct kl_piece *piece);

/* Each cuts a block after `bytes`, and returns one part as a new block. It may not be on a shelf.
 */
struct kl_piece *kl_cut_front(struct kl_piece_store *store, struct kl_piece *piece, uint64_t bytes);
struct kl_piece *kl_cut_back(struct kl_piece_store *store, struct kl_piece *piece, uint64_t bytes);

/* Absorbs each neighbour that is free, and mapped or unmapped alike. It may not be on a shelf. */
void kl_coalesce(struct kl_piece_store *store, struct kl_piece *piece);

#endif

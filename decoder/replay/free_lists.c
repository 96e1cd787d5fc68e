#include "decoder/replay/free_lists.h"

#include <stdlib.h>

enum {
    LEAST_LOG = 9,
    STEP_BITS = 4, /* sixteen shelves to each doubling */
    WORD_BITS = 64,
    WORDS = 8,
    SHELVES = WORDS * WORD_BITS,
};

/* A shelf is a treap. Most hold a block or two, but a job may free thousands of one size. */
struct kl_shelves {
    uint64_t filled[WORDS];
    struct kl_piece *root[SHELVES];
};

static inline unsigned shelf_of(uint64_t bytes)
{
    if (bytes >> LEAST_LOG == 0)
        return 0;
    unsigned log = 63 - (unsigned)__builtin_clzll(bytes);
    unsigned shelf = ((log - LEAST_LOG - 1) << STEP_BITS) + (unsigned)(bytes >> (log - STEP_BITS));
    return shelf < SHELVES ? shelf : SHELVES - 1;
}

static inline bool comes_before(const struct kl_piece *one, const struct kl_piece *other)
{
    if (one->bytes != other->bytes)
        return one->bytes < other->bytes;
    return one->serial != other->serial ? one->serial < other->serial
                                        : one->address < other->address;
}

static inline uint64_t priority_of(const struct kl_piece *piece)
{
    return (uintptr_t)piece * 0x9e3779b97f4a7c15;
}

/* Puts `heir`, which may be NULL, where `piece` hangs. */
static inline void hand_over(const struct kl_piece *piece, struct kl_piece *heir)
{
    struct kl_piece *parent = piece->parent;
    *(parent ? &parent->child[parent->child[1] == piece]
             : &piece->bin->shelves->root[piece->shelf]) = heir;
    if (heir)
        heir->parent = parent;
}

static inline void lift(struct kl_piece *piece)
{
    struct kl_piece *parent = piece->parent;
    bool side = parent->child[1] == piece;
    struct kl_piece *inner = piece->child[!side];
    hand_over(parent, piece);
    parent->child[side] = inner;
    if (inner)
        inner->parent = parent;
    piece->child[!side] = parent;
    parent->parent = piece;
}

static __attribute__((noinline)) void shelve_unmapped(struct kl_piece *piece)
{
    struct kl_bin *bin = piece->bin;
    /* NOLINTNEXTLINE(bugprone-sizeof-expression): a list of pointers */
    struct kl_piece **at = KL_PUSH(&bin->unmapped);
    for (; at > bin->unmapped.item && at[-1]->address > piece->address; at--)
        at[0] = at[-1];
    *at = piece;
}

static __attribute__((noinline)) void unshelve_unmapped(const struct kl_piece *piece)
{
    struct kl_bin *bin = piece->bin;
    size_t place = 0;
    while (bin->unmapped.item[place] != piece)
        place++;
    for (bin->unmapped.count--; place < bin->unmapped.count; place++)
        bin->unmapped.item[place] = bin->unmapped.item[place + 1];
}

void kl_shelve(struct kl_piece *piece)
{
    struct kl_bin *bin = piece->bin;
    if (piece->is_unmapped) {
        shelve_unmapped(piece);
        return;
    }
    if (!bin->shelves)
        bin->shelves = kl_new(1, sizeof *bin->shelves);
    unsigned shelf = shelf_of(piece->bytes);
    struct kl_piece *parent = NULL;
    struct kl_piece **link = &bin->shelves->root[shelf];
    for (; *link; link = &parent->child[comes_before(parent, piece)])
        parent = *link;
    *link = piece;
    piece->shelf = (uint16_t)shelf;
    piece->parent = parent;
    piece->child[0] = piece->child[1] = NULL;
    bin->shelves->filled[shelf / WORD_BITS] |= (uint64_t)1 << shelf % WORD_BITS;
    while (piece->parent && priority_of(piece) > priority_of(piece->parent))
        lift(piece);
}

void kl_unshelve(struct kl_piece *piece)
{
    struct kl_piece **child = piece->child;
    if (piece->is_unmapped) {
        unshelve_unmapped(piece);
        return;
    }
    while (child[0] && child[1])
        lift(child[priority_of(child[1]) > priority_of(child[0])]);
    hand_over(piece, child[!child[0]]);
    struct kl_shelves *shelves = piece->bin->shelves;
    shelves->filled[piece->shelf / WORD_BITS] ^= (uint64_t)!shelves->root[piece->shelf]
                                                 << piece->shelf % WORD_BITS;
}

static inline struct kl_piece *outermost(struct kl_piece *piece, bool side)
{
    while (piece->child[side])
        piece = piece->child[side];
    return piece;
}

static inline struct kl_piece *first_from(const struct kl_shelves *shelves, unsigned shelf)
{
    uint64_t mask = UINT64_MAX << shelf % WORD_BITS;
    for (unsigned word = shelf / WORD_BITS; word < WORDS; word++, mask = UINT64_MAX) {
        uint64_t bits = shelves->filled[word] & mask;
        if (bits)
            return outermost(shelves->root[word * WORD_BITS + (unsigned)__builtin_ctzll(bits)], 0);
    }
    return NULL;
}

static struct kl_piece *last_below(const struct kl_shelves *shelves, unsigned shelf)
{
    while (shelves && shelf--) {
        if (shelves->root[shelf])
            return outermost(shelves->root[shelf], 1);
    }
    return NULL;
}

struct kl_piece *kl_first_fit(const struct kl_bin *bin, uint64_t bytes)
{
    unsigned shelf = shelf_of(bytes);
    struct kl_piece *fit = NULL;
    if (!bin->shelves)
        return NULL;
    for (struct kl_piece *piece = bin->shelves->root[shelf]; piece;
         piece = piece->child[piece->bytes < bytes])
        fit = piece->bytes < bytes ? fit : piece;
    return fit ? fit : first_from(bin->shelves, shelf + 1);
}

/* On the same shelf. */
static inline struct kl_piece *beside(const struct kl_piece *piece, bool side)
{
    if (piece->child[side])
        return outermost(piece->child[side], !side);
    while (piece->parent && piece->parent->child[side] == piece)
        piece = piece->parent;
    return piece->parent;
}

struct kl_piece *kl_next_free(const struct kl_piece *piece)
{
    struct kl_piece *next = beside(piece, 1);
    return next ? next : first_from(piece->bin->shelves, piece->shelf + 1U);
}

struct kl_piece *kl_free_before(const struct kl_bin *bin, const struct kl_piece *piece)
{
    struct kl_piece *before = piece ? beside(piece, 0) : NULL;
    return before ? before : last_below(bin->shelves, piece ? piece->shelf : SHELVES);
}

void kl_bin_free(struct kl_bin *bin)
{
    free(bin->shelves);
    free((void *)bin->unmapped.item);
}

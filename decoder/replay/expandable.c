/* Expandable segments: a bin has one long range of addresses, and maps its pages as it needs them.
 */
#include "decoder/replay/allocator.h"

uint64_t kl_terminal_bytes(const struct kl_allocator *allocator, const struct kl_bin *bin)
{
    return bin->is_small ? KL_SMALL_SEGMENT_BYTES : allocator->conf.large_segment_bytes;
}

static bool is_free(const struct kl_piece *piece)
{
    return piece && !piece->in_use;
}

/* Where the lowest stretch of free and unmapped blocks that is long enough begins. */
static struct kl_piece *find_stretch(struct kl_allocator *allocator, struct kl_bin *bin,
                                     uint64_t bytes)
{
    for (size_t index = 0; index < bin->unmapped.count; index++) {
        struct kl_piece *start = bin->unmapped.item[index];
        uint64_t length = 0;
        if (is_free(start->previous))
            start = start->previous;
        for (const struct kl_piece *piece = start; is_free(piece) && length < bytes;
             piece = piece->next)
            length += piece->bytes;
        if (length >= bytes)
            return start;
    }
    uint64_t length = kl_round_up(allocator->range_bytes, kl_terminal_bytes(allocator, bin));
    if (length < bytes)
        return NULL;
    struct kl_piece *range = kl_new_piece(
        allocator, bin, (struct kl_extent){kl_place_range(&allocator->placement), length});
    range->is_expandable = range->is_unmapped = true;
    range->range_start = range->address;
    kl_add_free_block(range);
    return range;
}

/* Maps the front of an unmapped block, which stays that block and takes in its free neighbours. */
static bool map(struct kl_allocator *allocator, struct kl_piece *piece, uint64_t wanted)
{
    uint64_t bytes = kl_round_up(wanted, kl_terminal_bytes(allocator, piece->bin));
    bytes = bytes < piece->bytes ? bytes : piece->bytes;
    if (allocator->reserved_bytes + bytes > allocator->room_bytes)
        return false;
    kl_remove_free_block(piece);
    struct kl_extent offer = kl_take_offer(&allocator->placement);
    if (!kl_is_split(piece) && offer.bytes)
        piece->address = piece->range_start = offer.address;
    kl_count_segment(allocator, KL_SEGMENT_MAP, (struct kl_extent){piece->address, bytes});
    if (bytes < piece->bytes)
        kl_add_free_block(kl_split_back(allocator, piece, bytes));
    piece->is_unmapped = false;
    kl_coalesce(&allocator->store, piece);
    kl_make_free(allocator, piece);
    return true;
}

struct kl_piece *kl_expand(struct kl_allocator *allocator, struct kl_bin *bin, uint64_t bytes)
{
    struct kl_piece *piece = find_stretch(allocator, bin, bytes);
    if (!piece || (piece->is_unmapped && !map(allocator, piece, bytes)))
        return NULL;
    while (piece->bytes < bytes) {
        struct kl_piece *next = piece->next;
        if (!map(allocator, next, bytes - piece->bytes))
            return NULL;
        piece = next;
    }
    kl_remove_free_block(piece);
    return piece;
}

/* Only whole pages go, and a range with none left is dropped. */
void kl_unmap(struct kl_allocator *allocator, struct kl_piece *piece)
{
    uint64_t page_bytes = kl_terminal_bytes(allocator, piece->bin);
    uint64_t offset = piece->address - piece->range_start;
    uint64_t start = kl_round_up(offset, page_bytes);
    uint64_t end = (offset + piece->bytes) / page_bytes * page_bytes;
    if (start >= end)
        return;
    kl_remove_free_block(piece);
    if (start > offset)
        kl_make_free(allocator, kl_split(allocator, piece, start - offset));
    if (end - start < piece->bytes)
        kl_make_free(allocator, kl_split_back(allocator, piece, end - start));
    kl_count_segment(allocator, KL_SEGMENT_UNMAP, (struct kl_extent){piece->address, piece->bytes});
    piece->is_unmapped = true;
    kl_coalesce(&allocator->store, piece);
    if (kl_is_split(piece))
        kl_add_free_block(piece);
    else
        kl_piece_drop(&allocator->store, piece);
}

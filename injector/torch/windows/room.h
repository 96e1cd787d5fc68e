/* The share of the dictionary that windows may fill. Under the dictionary's lock. */
#ifndef KL_TORCH_WINDOWS_ROOM_H
#define KL_TORCH_WINDOWS_ROOM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each has a share of its own. */
enum kl_room {
    KL_ROOM_FOR_TENSORS, /* and modules */
    KL_ROOM_FOR_OPERATORS,
    KL_ROOM_FOR_GENERATED_CODE,
    KL_ROOMS,
};

/* Shapes that change with each batch would use up a room, so its second half is kept for entries
 * with priority. */
bool kl_take_room(enum kl_room room, size_t bytes, bool has_priority);

/* A number that callers keep for each key, to decide on priority. It starts at 0. */
uint32_t kl_room_tally(uint64_t key);
void kl_set_room_tally(uint64_t key, uint32_t tally);

#endif

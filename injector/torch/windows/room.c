#include "injector/torch/windows/room.h"

#include <string.h>

#include "libkernalin/ring/file.h"
#include "libkernalin/session.h"
#include "libkernalin/stacks/dictionary.h"

enum {
    MOST_BYTES = 512 << 10, /* each keyframe repeats the dictionary */
    RING_PART = 128,
    SLOT_BITS = 14,
};

static struct {
    uint32_t generation;
    size_t used_bytes[KL_ROOMS];
    struct kl_map tallies;
} rooms;

static bool is_open(void)
{
    if (rooms.generation != kl_session_generation && kl_map_open_cache(&rooms.tallies, SLOT_BITS)) {
        rooms.generation = kl_session_generation;
        memset(rooms.used_bytes, 0, sizeof rooms.used_bytes);
    }
    return rooms.generation == kl_session_generation;
}

bool kl_take_room(enum kl_room room, size_t bytes, bool has_priority)
{
    size_t of_ring = kl_file.ring_bytes / RING_PART;
    size_t limit_bytes = (of_ring < MOST_BYTES ? of_ring : MOST_BYTES) / (has_priority ? 1 : 2);
    bool fits = is_open() && rooms.used_bytes[room] + bytes <= limit_bytes &&
                kl_dictionary_has_spare_room();
    rooms.used_bytes[room] += fits ? bytes : 0;
    return fits;
}

uint32_t kl_room_tally(uint64_t key)
{
    uint32_t tally = 0;
    return is_open() && kl_map_get(&rooms.tallies, key, &tally) ? tally : 0;
}

void kl_set_room_tally(uint64_t key, uint32_t tally)
{
    if (is_open())
        kl_map_put(&rooms.tallies, key, tally);
}

#include "libkernalin/stacks/map.h"

#include "libkernalin/host.h"

enum {
    FIRST_CACHE_MASK = 255
};

bool kl_map_open(struct kl_map *map, unsigned slot_bits)
{
    map->mask = (1U << slot_bits) - 1;
    map->largest_mask = map->mask;
    map->count = 0;
    map->slots = kl_pages(sizeof *map->slots << slot_bits);
    return map->slots != NULL;
}

bool kl_map_open_cache(struct kl_map *map, unsigned slot_bits)
{
    bool opened = kl_map_open(map, slot_bits);
    map->mask = FIRST_CACHE_MASK;
    return opened;
}

bool kl_map_is_full(const struct kl_map *map)
{
    return map->count >= (map->mask < map->largest_mask ? map->mask / 2 : map->mask / 4 * 3);
}

void kl_map_put(struct kl_map *map, uint64_t key, uint32_t id)
{
    if (kl_map_is_full(map)) {
        kl_map_clear(map);
        map->mask = (4 * map->mask + 3) & map->largest_mask;
    }
    key += !key;
    for (uint32_t index = (uint32_t)key & map->mask;; index = (index + 1) & map->mask) {
        struct kl_map_slot *slot = &map->slots[index];
        uint64_t held = atomic_load_explicit(&slot->key, memory_order_relaxed);
        if (!held || held == key) {
            atomic_store_explicit(&slot->id, id, memory_order_release);
            atomic_store_explicit(&slot->key, key, memory_order_release);
            map->count += !held;
            return;
        }
    }
}

void kl_map_clear(struct kl_map *map)
{
    for (uint32_t index = 0; map->count && index <= map->mask; index++) {
        if (atomic_load_explicit(&map->slots[index].key, memory_order_relaxed)) {
            atomic_store_explicit(&map->slots[index].key, 0, memory_order_relaxed);
            map->count--;
        }
    }
}

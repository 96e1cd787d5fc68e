/* A hash table of structs that begin with a uint64_t key, kept side by side.
 *
 * The models add and remove an entry for nearly every event. So nothing here allocates in steady
 * state, and emptying a table costs only what is in it. Adding or removing moves entries. */
#ifndef KL_BASE_TABLE_H
#define KL_BASE_TABLE_H

#include <stddef.h>
#include <stdint.h>

struct kl_table {
    size_t entry_bytes;
    size_t count;
    size_t capacity;
    uint8_t *entries;
    uint32_t *next;    /* chains; a link is an index plus one */
    uint32_t *buckets; /* twice the capacity */
};

#define KL_TABLE_OF(type) ((struct kl_table){.entry_bytes = sizeof(type)})

static inline void *kl_table_at(const struct kl_table *table, size_t index)
{
    return table->entries + index * table->entry_bytes;
}

void *kl_table_find(const struct kl_table *table, uint64_t key);
void *kl_table_get(struct kl_table *table, uint64_t key); /* adds a zeroed entry if need be */
void kl_table_remove(struct kl_table *table, void *entry);
void kl_table_clear(struct kl_table *table);
void kl_table_free(struct kl_table *table);

#endif

#include "decoder/base/table.h"

#include <stdlib.h>
#include <string.h>

#include "decoder/base/memory.h"
#include "libkernalin/format/hash.h"

enum {
    FIRST_CAPACITY = 64
};

static uint64_t key_at(const struct kl_table *table, size_t index)
{
    return *(const uint64_t *)kl_table_at(table, index);
}

static uint32_t *link_to(const struct kl_table *table, uint64_t key)
{
    uint32_t *link = &table->buckets[kl_hash_mix(0, key) & (2 * table->capacity - 1)];
    while (*link && key_at(table, *link - 1) != key)
        link = &table->next[*link - 1];
    return link;
}

static void enlarge(struct kl_table *table)
{
    size_t wanted = table->capacity ? 2 * table->capacity : FIRST_CAPACITY;
    table->entries = kl_grow(table->entries, &table->capacity, wanted, table->entry_bytes);
    free(table->next);
    free(table->buckets);
    table->next = kl_new(wanted, sizeof *table->next);
    table->buckets = kl_new(2 * wanted, sizeof *table->buckets);
    for (size_t index = 0; index < table->count; index++)
        *link_to(table, key_at(table, index)) = (uint32_t)index + 1;
}

void *kl_table_find(const struct kl_table *table, uint64_t key)
{
    uint32_t link = table->count ? *link_to(table, key) : 0;
    return link ? kl_table_at(table, link - 1) : NULL;
}

void *kl_table_get(struct kl_table *table, uint64_t key)
{
    if (table->count == table->capacity)
        enlarge(table);
    uint32_t *link = link_to(table, key);
    if (*link)
        return kl_table_at(table, *link - 1);
    uint64_t *entry = kl_table_at(table, table->count);
    memset(entry, 0, table->entry_bytes);
    *entry = key;
    table->next[table->count] = 0;
    *link = (uint32_t)++table->count;
    return entry;
}

void kl_table_remove(struct kl_table *table, void *entry)
{
    uint32_t *link = link_to(table, *(const uint64_t *)entry);
    size_t hole = *link - 1;
    size_t last = --table->count;
    *link = table->next[hole];
    if (hole == last)
        return;
    *link_to(table, key_at(table, last)) = (uint32_t)hole + 1;
    table->next[hole] = table->next[last];
    memcpy(entry, kl_table_at(table, last), table->entry_bytes);
}

void kl_table_clear(struct kl_table *table)
{
    while (table->count)
        kl_table_remove(table, kl_table_at(table, table->count - 1));
}

void kl_table_free(struct kl_table *table)
{
    free(table->entries);
    free(table->next);
    free(table->buckets);
    *table = (struct kl_table){.entry_bytes = table->entry_bytes};
}

#include "decoder/findings/memory/module_shares.h"

#include <stdlib.h>

enum {
    SHOWN_MODULES = 6,
    SHOWN_ROLES = 2,
};

struct path_total {
    uint64_t key;
    struct kl_module_path path;
    uint64_t role_bytes[KL_MEMORY_ROLES];
};

struct node {
    uint64_t key;
    uint64_t parent; /* its key; 0 for a root */
    struct kl_module_share share;
};

struct kl_module_path kl_module_of_tensor(const struct kl_products *products,
                                          const struct kl_held_tensor *tensor)
{
    return tensor->module ? kl_path_of_module(products->names, tensor->module)
                          : kl_module_that_made(products, tensor->stack, tensor->bytes);
}

static struct kl_table total_by_path(const struct kl_products *products,
                                     const struct kl_moment *moment)
{
    struct kl_table totals = KL_TABLE_OF(struct path_total);
    for (size_t index = 0; index < moment->tensors.count; index++) {
        const struct kl_held_tensor *tensor = &moment->tensors.item[index];
        struct kl_module_path path = kl_module_of_tensor(products, tensor);
        struct path_total *total = kl_table_get(&totals, kl_hash_bytes(0, &path, sizeof path));
        total->path = path;
        total->role_bytes[tensor->role] += tensor->bytes;
    }
    return totals;
}

/* Numbered modules of several classes have one name, and so one node. */
static void add_to_tree(struct kl_sites *sites, const struct path_total *total,
                        struct kl_table *nodes)
{
    struct kl_module_level levels[KL_MAX_MODULE_DEPTH] = {0};
    uint64_t parent = 0;
    kl_module_levels(sites, total->path, levels);
    for (unsigned depth = 0; depth < total->path.depth; depth++) {
        const struct kl_module_level *level = &levels[depth];
        const char *identity = depth ? level->name : level->class_name;
        struct node *node =
            kl_table_get(nodes, kl_hash_bytes(parent, identity, strlen(identity)) | 1);
        struct kl_module_share *share = &node->share;
        if (!share->name)
            *share = (struct kl_module_share){levels[0].class_name,
                                              kl_join_levels(sites->arena, levels, depth + 1),
                                              *level, .depth = depth};
        if (share->level.class_name &&
            (!level->class_name || strcmp(level->class_name, share->level.class_name) != 0))
            share->level = (struct kl_module_level){.name = level->name};
        for (unsigned role = 0; role < KL_MEMORY_ROLES; role++) {
            share->role_bytes[role] += total->role_bytes[role];
            share->bytes += total->role_bytes[role];
        }
        node->parent = parent;
        parent = node->key;
    }
}

static int by_parent_then_size(const void *left, const void *right)
{
    const struct node *one = left;
    const struct node *other = right;
    int order = KL_DESCENDING(other->parent, one->parent);
    order = order ? order : KL_DESCENDING(one->share.bytes, other->share.bytes);
    return order ? order : strcmp(one->share.name, other->share.name);
}

/* The nodes are sorted. */
static void list_children(const struct node *nodes, size_t count, uint64_t parent,
                          struct kl_tensor_summary *summary)
{
    size_t first = 0;
    for (size_t end = count; first < end;) {
        size_t middle = (first + end) / 2;
        *(nodes[middle].parent < parent ? &first : &end) = middle + (nodes[middle].parent < parent);
    }
    for (; first < count && nodes[first].parent == parent && summary->module_count < count;
         first++) {
        summary->module[summary->module_count++] = nodes[first].share;
        list_children(nodes, count, nodes[first].key, summary);
    }
}

void kl_find_module_shares(const struct kl_rule_input *input, const struct kl_moment *moment,
                           struct kl_tensor_summary *summary)
{
    struct kl_table totals = total_by_path(&input->memory->process->products, moment);
    struct kl_table nodes = KL_TABLE_OF(struct node);
    for (size_t index = 0; index < totals.count; index++)
        add_to_tree(input->sites, kl_table_at(&totals, index), &nodes);
    kl_sort(nodes.entries, nodes.count, nodes.entry_bytes, by_parent_then_size);
    summary->module = kl_arena_new(input->arena, nodes.count * sizeof *summary->module);
    list_children((const struct node *)nodes.entries, nodes.count, 0, summary);
    kl_table_free(&nodes);
    kl_table_free(&totals);
}

static int largest_first(const void *left, const void *right)
{
    const struct kl_module_share *one = left;
    const struct kl_module_share *other = right;
    int order = KL_DESCENDING(one->bytes, other->bytes);
    return order ? order : strcmp(one->name, other->name);
}

static bool is_part_of_layer(const struct kl_module_share *share)
{
    const char *star = strstr(share->name, KL_REPEATED_MODULE);
    return star && strchr(star, '.');
}

/* What a module's own forward() holds, apart from the modules within it. */
static struct kl_module_share own_part(struct kl_arena *arena, const struct kl_module_share *share,
                                       const struct kl_module_share *end)
{
    struct kl_module_share own = *share;
    for (const struct kl_module_share *inner = share + 1;
         inner < end && inner->depth > share->depth; inner++) {
        for (unsigned role = 0; role < KL_MEMORY_ROLES && inner->depth == share->depth + 1;
             role++) {
            own.role_bytes[role] -= inner->role_bytes[role];
            own.bytes -= inner->role_bytes[role];
        }
    }
    const char *name = share->depth ? share->name : share->model;
    own.name = own.bytes < share->bytes ? kl_format(arena, "%s itself", name) : name;
    return own;
}

void kl_add_module_rows(struct kl_arena *arena, const struct kl_tensor_summary *summary,
                        struct kl_evidence_table *table)
{
    const struct kl_module_share *end = summary->module + summary->module_count;
    KL_LIST(struct kl_module_share) rows = {0};
    size_t roots = 0;
    for (const struct kl_module_share *share = summary->module; share < end; share++)
        roots += !share->depth && share + 1 < end && share[1].depth;
    for (const struct kl_module_share *share = summary->module; share < end; share++) {
        bool is_whole = is_part_of_layer(share);
        struct kl_module_share *row = KL_PUSH(&rows);
        *row = is_whole ? *share : own_part(arena, share, end);
        if (roots > 1 && share->depth)
            row->name = kl_format(arena, "%s: %s", share->model, row->name);
        for (unsigned depth = share->depth; is_whole && share + 1 < end && share[1].depth > depth;)
            share++;
    }
    kl_sort(rows.item, rows.count, sizeof *rows.item, largest_first);
    for (size_t index = 0; index < rows.count && index < SHOWN_MODULES; index++) {
        const struct kl_module_share *row = &rows.item[index];
        table->caption = "Modules that hold the most";
        table->has_long_labels = true;
        if (row->bytes)
            kl_add_row(table, row->name, kl_keep(arena, kl_bytes(row->bytes).text),
                       kl_roles_text(arena, row->role_bytes, SHOWN_ROLES));
    }
    free(rows.item);
}

#include "decoder/findings/memory/tensor_summary.h"

#include "decoder/findings/memory/module_shares.h"
#include "decoder/findings/wording.h"

/* A list names only what is at least this share of its whole. */
#define MINOR_SHARE 0.01

enum {
    LARGEST_GROUPS = 5
};

const char *const kl_role_keys[KL_MEMORY_ROLES] = {"parameters",  "gradients",   "optimizer",
                                                   "activations", "temporaries", "other"};
const char *const kl_role_labels[KL_MEMORY_ROLES] = {
    "parameters", "gradients", "optimizer state", "activations", "temporaries", "other"};

struct counted_tensor {
    uint64_t key;
    struct kl_held_tensor tensor;
    uint64_t count;
};

struct kl_tensor_group kl_describe_tensor(const struct kl_rule_input *input,
                                          struct kl_held_tensor tensor)
{
    const struct kl_products *products = &input->memory->process->products;
    const struct kl_stack_product *shape = kl_shape_of(products, tensor.stack, tensor.bytes);
    struct kl_tensor_group group = {
        tensor.bytes,
        1,
        tensor.role,
        tensor.stack,
        kl_site_of(input->sites, tensor.stack),
        kl_path_name(input->sites, kl_module_of_tensor(products, &tensor)),
        .type = shape ? kl_type_name(shape->type) : NULL,
    };
    for (; group.type && group.rank < shape->rank; group.rank++)
        group.size[group.rank] = shape->size[group.rank];
    return group;
}

const char *kl_shape_text(struct kl_arena *arena, const struct kl_tensor_group *group)
{
    const char *sizes = "";
    for (unsigned axis = 0; axis < group->rank; axis++)
        sizes = kl_format(arena, "%s%s%llu", sizes, axis ? ", " : "",
                          (unsigned long long)group->size[axis]);
    return group->type ? kl_format(arena, "%s [%s]", group->type, sizes) : NULL;
}

void kl_total_by_role(const struct kl_moment *moment, uint64_t role_bytes[KL_MEMORY_ROLES])
{
    memset(role_bytes, 0, KL_MEMORY_ROLES * sizeof *role_bytes);
    for (size_t index = 0; index < moment->tensors.count; index++)
        role_bytes[moment->tensors.item[index].role] += moment->tensors.item[index].bytes;
}

const char *kl_roles_text(struct kl_arena *arena, const uint64_t role_bytes[KL_MEMORY_ROLES],
                          size_t most)
{
    bool is_named[KL_MEMORY_ROLES] = {false};
    const char *text = NULL;
    uint64_t total = 0;
    for (unsigned role = 0; role < KL_MEMORY_ROLES; role++)
        total += role_bytes[role];
    if (total == role_bytes[KL_TEMPORARIES] + role_bytes[KL_OTHER_TENSORS])
        return NULL;
    for (size_t count = 0; count < most && count < KL_MEMORY_ROLES; count++) {
        unsigned largest = KL_MEMORY_ROLES;
        for (unsigned role = 0; role < KL_MEMORY_ROLES; role++) {
            if (!is_named[role] &&
                (largest == KL_MEMORY_ROLES || role_bytes[role] > role_bytes[largest]))
                largest = role;
        }
        if ((double)role_bytes[largest] < MINOR_SHARE * (double)total)
            break;
        is_named[largest] = true;
        text = kl_format(arena, "%s%s%s %s", text ? text : "", text ? ", " : "",
                         kl_role_labels[largest], kl_bytes(role_bytes[largest]).text);
    }
    return text;
}

static int largest_first(const void *left, const void *right)
{
    const struct counted_tensor *one = left;
    const struct counted_tensor *other = right;
    int order = KL_DESCENDING(one->tensor.bytes, other->tensor.bytes);
    order = order ? order : KL_DESCENDING(one->count, other->count);
    order = order ? order : KL_DESCENDING(other->tensor.role, one->tensor.role);
    return order ? order : KL_DESCENDING(other->tensor.stack, one->tensor.stack);
}

static void find_largest(const struct kl_rule_input *input, const struct kl_moment *moment,
                         struct kl_tensor_summary *summary)
{
    struct kl_table groups = KL_TABLE_OF(struct counted_tensor);
    for (size_t index = 0; index < moment->tensors.count; index++) {
        const struct kl_held_tensor *tensor = &moment->tensors.item[index];
        uint64_t maker =
            (uint64_t)tensor->role << 56 | (uint64_t)tensor->module << 32 | tensor->stack;
        struct counted_tensor *group =
            kl_table_get(&groups, kl_hash_mix(kl_hash_mix(0, maker), tensor->bytes));
        group->tensor = *tensor;
        group->count++;
    }
    kl_sort(groups.entries, groups.count, groups.entry_bytes, largest_first);
    summary->group_count = groups.count < LARGEST_GROUPS ? groups.count : LARGEST_GROUPS;
    summary->group = kl_arena_new(input->arena, LARGEST_GROUPS * sizeof *summary->group);
    for (size_t index = 0; index < summary->group_count; index++) {
        const struct counted_tensor *counted = kl_table_at(&groups, index);
        summary->group[index] = kl_describe_tensor(input, counted->tensor);
        summary->group[index].count = counted->count;
    }
    kl_table_free(&groups);
}

static void add_role_rows(struct kl_arena *arena, const struct kl_tensor_summary *summary,
                          struct kl_evidence_table *table)
{
    static const char *const remarks[KL_MEMORY_ROLES] = {
        [KL_ACTIVATIONS] = "kept for backward",
        [KL_OTHER_TENSORS] = "buffers, data, workspaces, and what the job keeps"};
    if (!kl_roles_text(arena, summary->role_bytes, 1))
        return;
    table->caption = summary->has_labels ? "Live tensors by role"
                                         : "Live tensors by role (from stacks and lifetimes)";
    for (unsigned role = 0; role < KL_MEMORY_ROLES; role++)
        kl_add_row(table, kl_role_labels[role],
                   kl_keep(arena, kl_bytes(summary->role_bytes[role]).text), remarks[role]);
}

static void add_group_rows(struct kl_arena *arena, const struct kl_tensor_summary *summary,
                           struct kl_evidence_table *table)
{
    table->blamed_line_caption = "Largest tensors";
    for (size_t index = 0; index < summary->group_count; index++) {
        const struct kl_tensor_group *group = &summary->group[index];
        const char *shape = kl_shape_text(arena, group);
        const char *count = group->count > 1
                                ? kl_format(arena, "%s of ", kl_number((double)group->count).text)
                                : "";
        bool has_module = group->module && *group->module;
        kl_add_blamed_line(table, group->site,
                           kl_format(arena, "%s%s%s%s; %s%s%s", count, kl_bytes(group->bytes).text,
                                     shape ? ", " : "", shape ? shape : "",
                                     kl_role_labels[group->role], has_module ? " of " : "",
                                     has_module ? group->module : ""));
    }
}

const struct kl_tensor_summary *kl_tensor_summary_at(const struct kl_rule_input *input,
                                                     const struct kl_moment *moment)
{
    struct kl_tensor_summary *summary = kl_arena_new(input->arena, sizeof *summary);
    summary->has_labels = input->memory->roles.has_labels;
    kl_total_by_role(moment, summary->role_bytes);
    kl_find_module_shares(input, moment, summary);
    find_largest(input, moment, summary);
    add_role_rows(input->arena, summary, &summary->tables[0]);
    kl_add_module_rows(input->arena, summary, &summary->tables[1]);
    add_group_rows(input->arena, summary, &summary->tables[2]);
    return summary;
}

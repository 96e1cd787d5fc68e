#include "decoder/model/time/call_groups.h"

enum {
    MAX_CONFIGURATIONS = 1 << 15,
    MAX_GROUPS = 1 << 16,
};

static uint64_t power_of_two_below(double size)
{
    return size >= 1 && size < 0x1p63 ? 1ULL << (63 - __builtin_clzll((uint64_t)size)) : 0;
}

uint32_t kl_add_call_group(struct kl_table *groups, const struct kl_names *names,
                           struct kl_call_key name)
{
    if (groups->count >= MAX_CONFIGURATIONS) {
        uint64_t size = power_of_two_below(kl_call_size(&name));
        name.size = name.role == KL_ROLE_KERNEL ? kl_pack_dims((uint32_t)size, 1, 1) : size;
        name.block = 0;
        name.shared_units = 0;
        name.range = 0;
    }
    if (groups->count >= MAX_GROUPS)
        name = (struct kl_call_key){.role = name.role, .traits = name.traits};
    struct kl_call_group *group = kl_table_get(groups, kl_hash_of_call(&name));
    group->name = name;
    group->is_native = kl_is_native(names, name.stack);
    if (name.role == KL_ROLE_KERNEL && kl_launch_means(names, name.what, KL_COLLECTIVE))
        group->name.traits |= KL_COMMUNICATES;
    return (uint32_t)(group - kl_call_group_at(groups, 0));
}

double kl_call_size(const struct kl_call_key *name)
{
    if (name->role != KL_ROLE_KERNEL)
        return (double)name->size;
    return (double)kl_block_count(name->size);
}

#include "decoder/findings/memory/library_memory.h"

#include "decoder/findings/wording.h"

struct kl_kept_tensors kl_kept_by_library(const struct kl_rule_input *input, uint32_t stack,
                                          uint32_t native_stack)
{
    struct kl_site site = kl_site_of(input->sites, stack);
    const struct kl_framework_row *cache =
        kl_library_means(kl_library_of(input->sites, native_stack), KL_LIBRARY_CACHE);
    const struct kl_framework_row *pool =
        kl_stack_means(&input->trace->names, native_stack, KL_PREALLOCATED_POOL);
    const struct kl_framework_row *row = pool ? pool : cache;
    if (!row || !kl_ran_pytorch(input->trace))
        return (struct kl_kept_tensors){0};
    return (struct kl_kept_tensors){
        pool ? "preallocated-pool" : "library-cache",
        kl_format(input->arena, "%s's %s", row->framework, pool ? "memory pool" : "cache"),
        kl_format(input->arena, "%s.",
                  kl_fix_of(input->arena, row, pool ? KL_PREALLOCATED_POOL : KL_LIBRARY_CACHE, NULL,
                            site.key ? kl_where(input->arena, &site.place) : NULL)),
        stack, 0};
}

static const struct kl_framework_row *pool_at(const struct kl_rule_input *input,
                                              enum kl_moment_kind kind)
{
    const struct kl_moment *moment = &input->memory->cache.moment[kind];
    const struct kl_framework_row *row = NULL;
    uint32_t tried = 0;
    for (size_t index = 0; index < moment->foreign.count && !row; index++) {
        uint32_t stack = moment->foreign.item[index].native_stack;
        if (stack != tried)
            row = kl_stack_means(&input->trace->names, tried = stack, KL_OWN_MEMORY_POOL);
    }
    return row;
}

struct kl_check kl_clean_but_for_pools(const struct kl_rule_input *input)
{
    const struct kl_framework_row *pool = pool_at(input, KL_AT_PEAK);
    pool = pool ? pool : pool_at(input, KL_AT_END);
    if (!pool)
        return (struct kl_check){KL_CLEAN, ""};
    return (struct kl_check){
        KL_UNAVAILABLE,
        kl_format(input->arena,
                  "%s allocates from a memory pool of its own, which the trace cannot see into; "
                  "use its own memory statistics",
                  pool->framework)};
}

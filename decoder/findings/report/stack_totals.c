#include "decoder/findings/report/stack_totals.h"

#include "decoder/findings/summary/time_summary.h"

static void add(struct kl_table *weights, uint32_t stack, const char *leaf, double amount,
                double count)
{
    uint64_t key = leaf ? kl_hash_bytes(stack, leaf, strlen(leaf)) : stack;
    struct kl_weight *weight = kl_table_get(weights, key);
    *weight = (struct kl_weight){key, stack, leaf, weight->amount + amount, weight->count + count};
}

struct kl_table kl_memory_weights(const struct kl_study *study,
                                  const struct kl_device_model *device)
{
    struct kl_table weights = KL_TABLE_OF(struct kl_weight);
    const struct kl_moment *peak = &device->cache.moment[KL_AT_PEAK];
    if (!peak->ordinal && study->trace->snapshot)
        peak = &device->cache.moment[KL_AT_END];
    if (!peak->ordinal || !peak->is_whole)
        return weights;
    for (size_t index = 0; index < peak->blocks.count; index++) {
        const struct kl_cache_block *block = &peak->blocks.item[index];
        if (!kl_was_pending(peak, block))
            add(&weights, block->stack, NULL, (double)block->requested_bytes, 1);
    }
    /* Where PyTorch hides its segments, they would be counted a second time. */
    for (size_t index = 0; index < peak->foreign.count && !device->cache.reports_only; index++)
        add(&weights, peak->foreign.item[index].stack, "[from the driver]",
            (double)peak->foreign.item[index].bytes, 1);
    return weights;
}

struct kl_table kl_time_weights(struct kl_study *study, const struct kl_device_model *device)
{
    struct kl_table weights = KL_TABLE_OF(struct kl_weight);
    const struct kl_table *sources = &device->timeline.sources;
    struct kl_time_view view = kl_time_view_of(device);
    enum kl_book book = kl_listed_book(&view);
    if (!kl_lengths_are_known(&device->timeline, book))
        return weights;
    for (size_t index = 0; index < sources->count; index++) {
        const struct kl_source *source = kl_source_at(sources, index);
        const struct kl_source_sums *sums = &source->sums[book];
        if (source->name.role > KL_ROLE_MEMSET || kl_gpu_ns(source, book) <= 0)
            continue;
        const char *name = kl_work_name(&study->sites, &source->name, false);
        add(&weights, source->name.stack, name ? name : "[unnamed kernel]", kl_gpu_ns(source, book),
            sums->runs > 0 ? sums->runs : sums->calls);
    }
    return weights;
}

#include "decoder/model/kernels/counters.h"

#include <math.h>

#define MAX_VALUE 0x1p62

enum {
    /* Each is twice the most that a recorder can write. */
    MAX_LAUNCHES = 4096,
    MAX_BLOCKS_SEARCHED = 1 << 28,
};

void kl_counters_init(struct kl_counters *counters)
{
    counters->launches = KL_TABLE_OF(struct kl_counted_launch);
}

void kl_counters_free(struct kl_counters *counters)
{
    kl_table_free(&counters->launches);
}

static const struct kl_cache_block *block_at(struct kl_counters *counters,
                                             const struct kl_cache *cache, uint64_t address)
{
    const struct kl_cache_block *block = kl_table_find(&cache->blocks, address);
    for (size_t index = 0;
         !block && index < cache->blocks.count && counters->blocks_searched++ < MAX_BLOCKS_SEARCHED;
         index++) {
        const struct kl_cache_block *each = kl_table_at(&cache->blocks, index);
        block = address - each->address < each->bytes ? each : NULL;
    }
    return block;
}

/* The range has no bytes if it is unknown. After a wrap, only an allocation that is older than the
 * launch can be the launch's. */
static struct kl_address_range allocation_at(struct kl_counters *counters,
                                             const struct kl_event *event,
                                             const struct kl_cache *cache,
                                             const kl_addresses *addresses)
{
    const struct kl_address_range unknown = {0};
    uint64_t address = event->record.field[KL_COUNTER_VALUE];
    if (address == KL_UNKNOWN || (!cache->valid && cache->has_sequence))
        return unknown;
    const struct kl_cache_block *block = block_at(counters, cache, address);
    if (block)
        return block->born_ns > event->ns
                   ? unknown
                   : (struct kl_address_range){.start = block->address, .bytes = block->bytes};
    size_t segment = kl_segment_index(cache->segments.item, cache->segments.count, address);
    if (segment < cache->segments.count && cache->segments.item[segment].address <= address)
        return unknown;
    const struct kl_address_range *range = kl_address_range_of(addresses, address);
    return range && !range->is_mapping && range->born_ns <= event->ns ? *range : unknown;
}

static bool holds(const struct kl_footprint *footprint, uint64_t start)
{
    for (size_t index = 0; index < footprint->count; index++) {
        if (footprint->range[index].start == start)
            return true;
    }
    return false;
}

static void extend(struct kl_footprint *footprint, struct kl_address_range range)
{
    if (range.bytes && holds(footprint, range.start))
        return;
    footprint->is_partial |= !range.bytes || footprint->count == KL_MAX_ADDRESSES;
    if (range.bytes && footprint->count < KL_MAX_ADDRESSES)
        footprint->range[footprint->count++] = range;
}

static struct kl_counted_launch *launch_of(struct kl_counters *counters, uint32_t number)
{
    struct kl_counted_launch *launch = kl_table_find(&counters->launches, number);
    if (launch || counters->launches.count == MAX_LAUNCHES)
        return launch;
    launch = kl_table_get(&counters->launches, number);
    for (unsigned counter = 0; counter < KL_COUNTERS; counter++)
        launch->value[counter] = NAN;
    return launch;
}

void kl_counters_apply(struct kl_counters *counters, const struct kl_event *event,
                       const struct kl_cache *cache, const kl_addresses *addresses)
{
    const struct kl_record *record = &event->record;
    const uint64_t *field = record->field;
    struct kl_counted_launch *launch = launch_of(counters, record->sequence);
    if (!launch)
        return;
    bool is_next = record->op == KL_NEXT_ARGUMENT;
    *(is_next ? &launch->next : &launch->name) = (struct kl_launch_name){
        (uint32_t)field[KL_LAUNCH_KERNEL], (uint32_t)(field[KL_LAUNCH_KERNEL] >> 32), record->stack,
        field[KL_LAUNCH_GRID], field[KL_LAUNCH_BLOCK]};
    double value = 0;
    memcpy(&value, &field[KL_COUNTER_VALUE], sizeof value);
    if (record->op < KL_COUNTERS && value >= 0 && value < MAX_VALUE)
        launch->value[record->op] = value;
    else if (record->op == KL_ARGUMENT || is_next)
        extend(is_next ? &launch->next_footprint : &launch->footprint,
               allocation_at(counters, event, cache, addresses));
    unsigned cause = record->op - (unsigned)KL_SOURCE_LINE;
    if (cause < KL_LINE_CAUSES && field[KL_ARGUMENT_INDEX] < KL_LINES_PER_CAUSE) {
        launch->source_line[cause][field[KL_ARGUMENT_INDEX]] = field[KL_COUNTER_VALUE];
        launch->has_source_lines = true;
    }
}

void kl_counters_pm_sample(struct kl_counters *counters, const struct kl_record *pm_sample)
{
    double ns = (double)pm_sample->field[KL_PM_SAMPLE_NS];
    for (unsigned share = 0; share < KL_PM_SAMPLE_SHARES; share++) {
        if (pm_sample->field[share] == KL_UNKNOWN)
            continue;
        counters->pm_sample_ns[share] += ns;
        counters->pm_sample_busy_ns[share] +=
            ns * fmin((double)pm_sample->field[share] / KL_WHOLE_SHARE, 1);
    }
}

double kl_footprint_bytes(const struct kl_footprint *footprint)
{
    return footprint->is_partial || !footprint->count ? NAN : kl_common_bytes(footprint, footprint);
}

double kl_common_bytes(const struct kl_footprint *one, const struct kl_footprint *other)
{
    double bytes = 0;
    for (size_t index = 0; index < one->count; index++)
        bytes += holds(other, one->range[index].start) ? (double)one->range[index].bytes : 0;
    return bytes;
}
